"""The arguments with which the scripted workload calls each function. `bytes` is always a call's total."""

import ctypes
import mmap
import re
import struct

from .library import duration_parameter
from .session import Dim3, Options, Session, address_of

HOST, DEVICE = 1, 2  # CUmemorytype
KINDS = {"HtoH": 0, "HtoD": 1, "DtoH": 2, "DtoD": 3, "PtoP": 4}  # cudaMemcpyKind
NCCL_FLOAT32 = 7
NOT_ALLOCATED = 0x1000


def api_of(symbol: str) -> str:
    return re.sub(r"(_v2)?(_ptsz|_ptds)?$", "", symbol)


def words(*values: int):
    """A C array, or a struct all of whose fields take eight bytes."""
    return (ctypes.c_uint64 * len(values))(*values)


def by_value(*values: int):
    return type("Words", (ctypes.Structure,), {"_fields_": [("words", ctypes.c_uint64 * len(values))]})(values)


class Call:
    """The parts that one call's arguments are made of."""

    def __init__(self, symbol: str, session: Session, options: Options) -> None:
        self.session, self.options, self.size = session, options, options.bytes
        self.width = options.bytes // 8  # of 8 rows in 2D, and of 2 layers of 4 rows in 3D
        self.stream = session.stream if options.stream == "own" else int(options.stream, 0)
        self.result = ctypes.c_uint64()
        self.out = ctypes.byref(self.result)
        self.parameters = duration_parameter(options.ns)
        named = re.search("[HD]to[HD]", symbol.replace("ToSymbol", "HtoD").replace("FromSymbol", "DtoH"))
        self.direction = "PtoP" if "Peer" in symbol else named[0] if named else options.direction
        self.kind = KINDS[self.direction]
        host = {"pinned": session.pinned, "pageable": session.pageable}[options.host]
        self.source = host if self.direction[0] == "H" else session.device
        self.target = {"H": host, "D": session.device_too, "P": session.peer}[self.direction[-1]]
        self.linear = (self.target, self.source, self.size)
        # CUDA 13 dropped the batch calls' failIdx.
        old_runtime = symbol.startswith("cuda") and ".so.12" in session.library.handle._name
        self.fail_index = (self.out,) if old_runtime or not (symbol.startswith("cuda") or "_v2" in symbol) else ()

    @property
    def function(self) -> int:
        return self.session.function(self.options)

    def launch(self):
        return self.function, *self.options.grid, *self.options.block, self.options.shared, self.stream, self.parameters

    def runtime_launch(self):
        grid, block = Dim3(*self.options.grid), Dim3(*self.options.block)
        return self.function, grid, block, self.parameters, self.options.shared, self.stream

    def configured_launch(self):
        config = struct.pack("6I4Q", *self.options.grid, *self.options.block, self.options.shared, self.stream, 0, 0)
        return config, self.function, self.parameters

    def _sides(self):
        for letter, address in ((self.direction[0], self.source), (self.direction[-1], self.target)):
            yield (HOST, address, 0, 0) if letter == "H" else (DEVICE, 0, address, 0)

    def rectangle(self):
        source, target = self._sides()
        return (words(0, 0, *source, self.width, 0, 0, *target, self.width, self.width, 8),)

    def box(self):
        source, target = ((0, 0, 0, 0, *side, 0, self.width, 4) for side in self._sides())
        return (words(*source, *target, self.width, 4, 2),)

    def runtime_box(self, *, peer: bool):
        source, target = ((0, 0, 0, 0, at, self.width, self.width, 4) for at in (self.source, self.target))
        extent = (self.width, 4, 2)
        return (words(*source, 0, *target, 1, *extent) if peer else words(*source, *target, *extent, self.kind),)

    def batch(self):
        sizes = words(self.size // 2, self.size - self.size // 2)
        targets, sources = words(self.target, self.target), words(self.source, self.source)
        return targets, sources, sizes, 2, words(1, 0, 0), words(0), 1, *self.fail_index

    def box_batch(self):
        operation = (1, self.source, 0, 0, 0, 1, self.target, 0, 0, 0, self.width, 2, 2, 1)
        return 2, words(*operation, *operation), *self.fail_index, 0

    def registration(self):
        self.session.kept.append(memory := mmap.mmap(-1, self.size, mmap.MAP_PRIVATE))
        self.result.value = address_of(memory)
        return self.result.value, self.size, 0

    def collective(self, *rest: int, buffers: int = 2):
        addresses = (self.session.device, self.session.device_too)[:buffers]
        return *addresses, self.size // 4, NCCL_FLOAT32, *rest, self.session.group, self.stream

    def oldest(self, pool: str):
        held = self.session.held[pool]
        return (held.pop(0) if held else NOT_ALLOCATED,)


# By function, without its version, its twin's suffix or "Async", which adds the stream as a last argument.
ARGUMENTS = {
    "cuLaunchKernel": lambda c: (*c.launch(), None),
    "cuLaunchCooperativeKernel": Call.launch,
    "cuLaunchKernelEx": lambda c: (*c.configured_launch(), None),
    "cudaLaunchKernel __cudaLaunchKernel cudaLaunchCooperativeKernel": Call.runtime_launch,
    "cudaLaunchKernelExC": Call.configured_launch,
    "cuGraphLaunch cudaGraphLaunch": lambda c: (c.session.executable, c.stream),
    "cuMemcpy cuMemcpyHtoD cuMemcpyDtoH cuMemcpyDtoD": lambda c: c.linear,
    "cuMemcpyPeer": lambda c: (c.target, c.session.context, c.source, c.session.context, c.size),
    "cuMemcpy2D cuMemcpy2DUnaligned": Call.rectangle,
    "cuMemcpy3D cuMemcpy3DPeer": Call.box,
    "cuMemcpyBatch cudaMemcpyBatch": Call.batch,
    "cuMemcpy3DBatch cudaMemcpy3DBatch": Call.box_batch,
    "cudaMemcpy": lambda c: (*c.linear, c.kind),
    "cudaMemcpyToSymbol cudaMemcpyFromSymbol": lambda c: (*c.linear, 0, c.kind),
    "cudaMemcpyPeer": lambda c: (c.target, 1, c.source, 0, c.size),
    "cudaMemcpy2D": lambda c: (c.target, c.width, c.source, c.width, c.width, 8, c.kind),
    "cudaMemcpy3D": lambda c: c.runtime_box(peer=False),
    "cudaMemcpy3DPeer": lambda c: c.runtime_box(peer=True),
    "cuMemsetD8 cudaMemset": lambda c: (c.session.device, 0, c.size),
    "cuMemsetD16": lambda c: (c.session.device, 0, c.size // 2),
    "cuMemsetD32": lambda c: (c.session.device, 0, c.size // 4),
    "cuMemsetD2D8 cudaMemset2D": lambda c: (c.session.device, c.width, 0, c.width, 8),
    "cuMemsetD2D16": lambda c: (c.session.device, c.width, 0, c.width // 2, 8),
    "cuMemsetD2D32": lambda c: (c.session.device, c.width, 0, c.width // 4, 8),
    "cudaMemset3D": lambda c: (by_value(c.session.device, c.width, c.width, 4), 0, by_value(c.width, 4, 2)),
    "cuCtxSynchronize": lambda c: (c.session.context,),
    "cudaDeviceSynchronize ncclGroupStart ncclGroupEnd": lambda c: (),
    "cuStreamSynchronize cudaStreamSynchronize cuStreamQuery cudaStreamQuery": lambda c: (c.stream,),
    "cuEventSynchronize cudaEventSynchronize cuEventQuery cudaEventQuery": lambda c: (c.session.event,),
    "cuEventRecord cudaEventRecord": lambda c: (c.session.event, c.stream),
    "cuStreamWaitEvent cudaStreamWaitEvent": lambda c: (c.stream, c.session.event, 0),
    "cuStreamBeginCapture cudaStreamBeginCapture": lambda c: (c.stream, 0),
    "cuStreamBeginCaptureToGraph cudaStreamBeginCaptureToGraph": lambda c: (c.stream, c.session.graph, 0, 0, 0, 0),
    "cuStreamEndCapture cudaStreamEndCapture": lambda c: (c.stream, ctypes.byref(c.session.graph)),
    "cuGraphInstantiateWithFlags cudaGraphInstantiate": lambda c: (
        ctypes.byref(c.session.executable),
        c.session.graph,
        0,
    ),
    "cuModuleGetFunction cuLibraryGetKernel": lambda c: (c.out, c.session.module, c.options.kernel.encode()),
    "cuKernelGetFunction": lambda c: (c.out, c.function),
    "cuMemAlloc cudaMalloc cuMemAllocHost cudaMallocHost": lambda c: (c.out, c.size),
    "cuMemAllocManaged cudaMallocManaged cuMemHostAlloc cudaHostAlloc": lambda c: (c.out, c.size, 1),
    "cuMemAllocPitch cudaMallocPitch": lambda c: (c.out, words(0), c.width, 8, 4),
    "cuMemAllocFromPool cudaMallocFromPool": lambda c: (c.out, c.size, 0),
    "cuMemCreate": lambda c: (c.out, c.size, words(1, 1, 0, 0), 0),
    "cuMemHostRegister cudaHostRegister": Call.registration,
    "cuMemFree cudaFree cuMemRelease": lambda c: c.oldest("device"),
    "cuMemFreeHost cudaFreeHost": lambda c: c.oldest("pinned"),
    "cuMemHostUnregister cudaHostUnregister": lambda c: c.oldest("registered"),
    "ncclAllGather ncclAlltoAll": Call.collective,
    "ncclAllReduce ncclReduceScatter ncclBroadcast ncclGather ncclScatter": lambda c: c.collective(0),
    "ncclReduce": lambda c: c.collective(0, 0),
    "ncclSend ncclRecv ncclBcast": lambda c: c.collective(1, buffers=1),
}
_BY_NAME = {name: arguments for names, arguments in ARGUMENTS.items() for name in names.split()}


def knows(symbol: str) -> bool:
    return api_of(symbol).removesuffix("Async") in _BY_NAME


def arguments_for(symbol: str, call: Call) -> tuple:
    api = api_of(symbol)
    return (*_BY_NAME[api.removesuffix("Async")](call), *([call.stream] if api.endswith("Async") else []))


def pool_filled_by(symbol: str) -> str | None:
    """Where an allocation is kept until a later call frees it."""
    if "HostRegister" in symbol:
        return "registered"
    if re.search("[Aa]lloc|MemCreate", symbol):
        return "pinned" if "Host" in symbol else "device"
    return None


def differs_each_time(symbol: str) -> bool:
    return bool(pool_filled_by(symbol) or re.search("Free|Release|Unregister", symbol))
