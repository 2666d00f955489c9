"""The traced functions. The probes, the decoding, the analysis and the list in the docs all follow from this table.

`arguments` names each argument by its role, or `_`. `*` is a pointer to a structure, and `struct` names that
structure's eight-byte words in the same way. The roles:

    subject   a kernel or graph handle; for look-ups, the name or handle looked up; for a batch, its sizes or operations
    size      a factor of the size in bytes       type    the NCCL element type         count   the length of a batch
    src, dst  addresses                           kind    a cudaMemcpyKind              out     where a handle is put
    src_type, dst_type    a CUmemorytype          src_array, dst_array    CUDA arrays that make the width unknown
    gx        six arguments: grid, then block     grid, block    a dim3 in two words    dims    both in three words
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from kubectl_gpudebug.records.apis import Api, Layer, Operation
from kubectl_gpudebug.records.totals import Direction

Form = Literal["plain", "batch", "batch_3d", "end", "name", "alias"]
WaitsFor = Literal["stream", "event", "device"]

PER_THREAD_SUFFIXES = ("_ptsz", "_ptds")


@dataclass(frozen=True, eq=False)
class Function:
    symbol: str  # its _ptsz and _ptds twins are traced with it
    operation: Operation
    arguments: str = ""
    direction: Direction = "unknown"
    struct: str = ""
    unit_bytes: int = 1
    form: Form = "plain"
    machine: str | None = None  # where the row holds for one calling convention only
    only_beside: str | None = None  # the row holds where the library has this symbol too; a later row, elsewhere
    layer: Layer = "driver"  # set for a whole table, below
    queued: bool = False  # it takes its turn on a stream, and does not wait for the GPU
    waits_for: WaitsFor = "stream"  # all work there is done once a call that waits has returned
    on_host: bool = False  # the memory that it allocates or frees is the host's

    @property
    def api(self) -> Api:
        return Api(re.sub(r"_v2$", "", self.symbol), self.operation, self.layer)


def _with_async(
    symbol: str,
    operation: Operation,
    arguments: str,
    direction: Direction = "unknown",
    struct: str = "",
    unit_bytes: int = 1,
) -> tuple[Function, Function]:
    """A function and its Async form, which takes a stream after the same arguments."""
    async_symbol = re.sub(r"(_v2)?$", r"Async\1", symbol, count=1)
    return (
        Function(symbol, operation, arguments, direction, struct, unit_bytes),
        Function(async_symbol, operation, f"{arguments} stream", direction, struct, unit_bytes, queued=True),
    )


_LAUNCH_CONFIG = "dims _ _ _ stream"
_COPY_2D = "_ _ src_type _ _ _ _ _ _ dst_type _ _ _ _ size size"
_COPY_3D = "_ _ _ _ src_type _ _ _ _ _ _ _ _ _ _ dst_type _ _ _ _ _ _ size size size"
_COPY_3D_PEER = "_ " * 22 + "size size size"
_RUNTIME_3D = "src_array _ _ _ src _ _ _ dst_array _ _ _ dst _ _ _ size size size kind"
_RUNTIME_3D_PEER = "src_array _ _ _ _ _ _ _ _ dst_array _ _ _ _ _ _ _ _ size size size"
_BATCH = "dst src subject count _ _ _"
_CUDA_12 = "cudaGetDeviceProperties_v2"  # CUDA 13 dropped this symbol, and the batch calls' failIdx with it

_DRIVER = (
    Function("cuLaunchKernel", "launch", "subject gx _ _ _ _ _ _ stream"),
    Function("cuLaunchKernelEx", "launch", "* subject", struct=_LAUNCH_CONFIG),
    Function("cuLaunchCooperativeKernel", "launch", "subject gx _ _ _ _ _ _ stream"),
    Function("cuGraphLaunch", "graph", "subject stream"),
    *_with_async("cuMemcpy", "copy", "dst src size"),
    Function("cuMemcpyWithAttributesAsync", "copy", "dst src size _ stream", queued=True),
    *_with_async("cuMemcpyHtoD_v2", "copy", "dst src size", "HtoD"),
    *_with_async("cuMemcpyDtoH_v2", "copy", "dst src size", "DtoH"),
    *_with_async("cuMemcpyDtoD_v2", "copy", "dst src size", "DtoD"),
    *_with_async("cuMemcpyHtoA_v2", "copy", "_ _ src size", "HtoD"),
    *_with_async("cuMemcpyAtoH_v2", "copy", "dst _ _ size", "DtoH"),
    Function("cuMemcpyDtoA_v2", "copy", "_ _ _ size", "DtoD"),
    Function("cuMemcpyAtoD_v2", "copy", "_ _ _ size", "DtoD"),
    Function("cuMemcpyAtoA_v2", "copy", "_ _ _ _ size", "DtoD"),
    *_with_async("cuMemcpy2D_v2", "copy", "*", struct=_COPY_2D),
    Function("cuMemcpy2DUnaligned_v2", "copy", "*", struct=_COPY_2D),
    *_with_async("cuMemcpy3D_v2", "copy", "*", struct=_COPY_3D),
    *_with_async("cuMemcpyPeer", "copy", "_ _ _ _ size", "PtoP"),
    *_with_async("cuMemcpy3DPeer", "copy", "*", "PtoP", _COPY_3D_PEER),
    Function("cuMemcpyBatchAsync", "copy", f"{_BATCH} _ stream", form="batch", queued=True),
    Function("cuMemcpyBatchAsync_v2", "copy", f"{_BATCH} stream", form="batch", queued=True),
    Function("cuMemcpy3DBatchAsync", "copy", "count subject _ _ stream", form="batch_3d", queued=True),
    Function("cuMemcpy3DBatchAsync_v2", "copy", "count subject _ stream", form="batch_3d", queued=True),
    Function("cuMemcpy3DWithAttributesAsync", "copy", "subject _ stream", form="batch_3d", queued=True),
    *(
        function
        for bits in (8, 16, 32)
        for name, arguments in ((f"cuMemsetD{bits}", "_ _ size"), (f"cuMemsetD2D{bits}", "_ _ _ size size"))
        for function in (
            Function(f"{name}_v2", "memset", arguments, unit_bytes=bits // 8),
            Function(f"{name}Async", "memset", f"{arguments} stream", unit_bytes=bits // 8, queued=True),
        )
    ),
    Function("cuStreamSynchronize", "sync", "stream"),
    Function("cuCtxSynchronize", "sync", waits_for="device"),
    Function("cuCtxSynchronize_v2", "sync", waits_for="device"),
    Function("cuEventSynchronize", "sync", waits_for="event"),
    Function("cuMemAlloc_v2", "alloc", "_ size"),
    Function("cuMemAllocPitch_v2", "alloc", "_ _ size size"),
    Function("cuMemAllocAsync", "alloc", "_ size stream", queued=True),
    Function("cuMemAllocFromPoolAsync", "alloc", "_ size _ stream", queued=True),
    Function("cuMemAllocManaged", "alloc", "_ size"),
    Function("cuMemAllocHost_v2", "alloc", "_ size", on_host=True),
    Function("cuMemHostAlloc", "alloc", "_ size", on_host=True),
    Function("cuMemHostRegister_v2", "alloc", "_ size", on_host=True),
    Function("cuMemCreate", "alloc", "_ size"),
    Function("cuMemFree_v2", "free", "subject", waits_for="device"),
    Function("cuMemFreeAsync", "free", "subject stream", queued=True),
    Function("cuMemFreeHost", "free", "subject", waits_for="device", on_host=True),
    Function("cuMemHostUnregister", "free", "subject", on_host=True),
    Function("cuMemRelease", "free", "subject"),
    Function("cuStreamBeginCapture", "capture", "stream"),
    Function("cuStreamBeginCapture_v2", "capture", "stream"),
    Function("cuStreamBeginCaptureToGraph", "capture", "stream"),
    Function("cuStreamEndCapture", "capture", "stream", form="end"),
    Function("cuModuleGetFunction", "other", "out _ subject", form="name"),
    Function("cuLibraryGetKernel", "other", "out _ subject", form="name"),
    Function("cuKernelGetFunction", "other", "out subject", form="alias"),
)

_RUNTIME = (
    Function("cudaLaunchKernel", "launch", "subject grid _ block _ _ _ stream"),
    Function("cudaLaunchKernelExC", "launch", "* subject", struct=_LAUNCH_CONFIG),
    Function("cudaLaunchCooperativeKernel", "launch", "subject grid _ block _ _ _ stream"),
    Function("cudaGraphLaunch", "graph", "subject stream"),
    *_with_async("cudaMemcpy", "copy", "dst src size kind"),
    Function("cudaMemcpyWithAttributesAsync", "copy", "dst src size _ stream", queued=True),
    *_with_async("cudaMemcpy2D", "copy", "dst _ src _ size size kind"),
    *_with_async("cudaMemcpy3D", "copy", "*", struct=_RUNTIME_3D),
    *_with_async("cudaMemcpyPeer", "copy", "_ _ _ _ size", "PtoP"),
    *_with_async("cudaMemcpy3DPeer", "copy", "*", "PtoP", _RUNTIME_3D_PEER),
    *_with_async("cudaMemcpyToSymbol", "copy", "_ src size _ kind"),
    *_with_async("cudaMemcpyFromSymbol", "copy", "dst _ size _ kind"),
    *_with_async("cudaMemcpyToArray", "copy", "_ _ _ src size kind"),
    *_with_async("cudaMemcpyFromArray", "copy", "dst _ _ _ size kind"),
    *_with_async("cudaMemcpy2DToArray", "copy", "_ _ _ src _ size size kind"),
    *_with_async("cudaMemcpy2DFromArray", "copy", "dst _ _ _ _ size size kind"),
    Function("cudaMemcpyArrayToArray", "copy", "_ _ _ _ _ _ size", "DtoD"),
    Function("cudaMemcpy2DArrayToArray", "copy", "_ _ _ _ _ _ size size", "DtoD"),
    Function("cudaMemcpyBatchAsync", "copy", f"{_BATCH} _ stream", form="batch", only_beside=_CUDA_12, queued=True),
    Function("cudaMemcpyBatchAsync", "copy", f"{_BATCH} stream", form="batch", queued=True),
    Function(
        "cudaMemcpy3DBatchAsync", "copy", "count subject _ _ stream", form="batch_3d", only_beside=_CUDA_12, queued=True
    ),
    Function("cudaMemcpy3DBatchAsync", "copy", "count subject _ stream", form="batch_3d", queued=True),
    Function("cudaMemcpy3DWithAttributesAsync", "copy", "subject _ stream", form="batch_3d", queued=True),
    *_with_async("cudaMemset", "memset", "_ _ size"),
    *_with_async("cudaMemset2D", "memset", "_ _ _ size size"),
    # x86-64 passes a large structure on the stack, after the six registers; arm64 passes a pointer to it.
    Function("cudaMemset3D", "memset", "_ _ _ _ _ _ _ _ _ _ size size size", machine="x86_64"),
    Function("cudaMemset3DAsync", "memset", "_ stream _ _ _ _ _ _ _ _ size size size", machine="x86_64", queued=True),
    Function("cudaMalloc3D", "alloc", "_ _ _ _ _ _ size size size", machine="x86_64"),
    Function("cudaMemset3D", "memset", "_ _ *", struct="size size size", machine="aarch64"),
    Function("cudaMemset3DAsync", "memset", "_ _ * stream", struct="size size size", machine="aarch64", queued=True),
    Function("cudaMalloc3D", "alloc", "_ *", struct="size size size", machine="aarch64"),
    Function("cudaStreamSynchronize", "sync", "stream"),
    Function("cudaDeviceSynchronize", "sync", waits_for="device"),
    Function("cudaEventSynchronize", "sync", waits_for="event"),
    Function("cudaMalloc", "alloc", "_ size"),
    Function("cudaMallocPitch", "alloc", "_ _ size size"),
    Function("cudaMallocAsync", "alloc", "_ size stream", queued=True),
    Function("cudaMallocFromPoolAsync", "alloc", "_ size _ stream", queued=True),
    Function("cudaMallocManaged", "alloc", "_ size"),
    Function("cudaMallocHost", "alloc", "_ size", on_host=True),
    Function("cudaHostAlloc", "alloc", "_ size", on_host=True),
    Function("cudaHostRegister", "alloc", "_ size", on_host=True),
    Function("cudaFree", "free", "subject", waits_for="device"),
    Function("cudaFreeAsync", "free", "subject stream", queued=True),
    Function("cudaFreeHost", "free", "subject", waits_for="device", on_host=True),
    Function("cudaHostUnregister", "free", "subject", on_host=True),
    Function("cudaStreamBeginCapture", "capture", "stream"),
    Function("cudaStreamBeginCaptureToGraph", "capture", "stream"),
    Function("cudaStreamEndCapture", "capture", "stream", form="end"),
)

_NCCL = (
    Function("ncclAllReduce", "collective", "_ _ size type _ _ stream"),
    Function("ncclReduceScatter", "collective", "_ _ size type _ _ stream"),
    Function("ncclAllGather", "collective", "_ _ size type _ stream"),
    Function("ncclAlltoAll", "collective", "_ _ size type _ stream"),
    Function("ncclBroadcast", "collective", "_ _ size type _ _ stream"),
    Function("ncclGather", "collective", "_ _ size type _ _ stream"),
    Function("ncclScatter", "collective", "_ _ size type _ _ stream"),
    Function("ncclReduce", "collective", "_ _ size type _ _ _ stream"),
    Function("ncclBcast", "collective", "_ size type _ _ stream"),
    Function("ncclSend", "collective", "_ size type _ _ stream"),
    Function("ncclRecv", "collective", "_ size type _ _ stream"),
)

_TABLES: dict[Layer, tuple[Function, ...]] = {"driver": _DRIVER, "runtime": _RUNTIME, "nccl": _NCCL}
FUNCTIONS = tuple(replace(function, layer=layer) for layer, table in _TABLES.items() for function in table)
APIS = tuple(dict.fromkeys(function.api for function in FUNCTIONS))

CORE_SYMBOLS = (
    "cuLaunchKernel", "cudaLaunchKernel", "cuGraphLaunch", "cudaGraphLaunch",
    "cuLaunchKernelEx", "cudaLaunchKernelExC", "cuStreamSynchronize", "cudaStreamSynchronize",
    "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cudaMemcpyAsync",
    "cuCtxSynchronize_v2", "cuCtxSynchronize", "cudaDeviceSynchronize", "cuMemAlloc_v2", "cudaMalloc",
    "cuEventSynchronize", "cudaEventSynchronize", "cuMemcpyAsync", "cuMemcpyDtoDAsync_v2", "cuMemFree_v2", "cudaFree",
    "cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2", "cudaMemcpy", "ncclAllReduce",
    "cuStreamBeginCapture_v2", "cuStreamEndCapture", "cudaStreamBeginCapture", "cudaStreamEndCapture",
    "cuLaunchKernel_ptsz", "cudaLaunchKernel_ptsz", "cuMemcpy", "cuMemcpyDtoD_v2", "cuMemsetD8Async",
    "cudaMemsetAsync", "ncclAllGather", "ncclReduceScatter", "ncclSend", "ncclRecv",
)  # fmt: skip
"""What is attached where only a few functions may be probed, most useful first."""

_BY_NAME = {function.api.name: function for function in FUNCTIONS}
_UNKNOWN = Function("unknown", "other")


def function_named(name: str) -> Function:
    """The row of an `Api`. One that this release does not know waits as most calls do."""
    return _BY_NAME.get(name, _UNKNOWN)
