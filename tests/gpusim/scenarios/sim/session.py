"""What a scripted workload holds in one library, and the options of one scripted call."""

import ctypes
import mmap
from collections import defaultdict
from dataclasses import dataclass

from .library import LIB, TIMED_IMAGE, Library, duration_parameter

BUFFER_BYTES = 1 << 20
GRAPH_KERNELS = 3
PROT_NONE = 0
STREAM_PER_THREAD = 2


@dataclass(frozen=True)
class Options:
    bytes: int = 4096
    direction: str = "HtoD"
    host: str = "pinned"
    kernel: str = "_Z10vector_addPKfS0_Pfi"
    handle: str = "function"
    ns: int = 0
    grid: tuple[int, ...] = (4, 3, 2)
    block: tuple[int, ...] = (32, 2, 1)
    shared: int = 256
    stream: str = "own"
    threads: int = 1
    pause_us: int = 0


def address_of(buffer) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def _reserve() -> int:
    function = ctypes.CDLL(None).mmap
    function.restype = ctypes.c_uint64
    return function(None, ctypes.c_size_t(BUFFER_BYTES), PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, None)


class Session:
    """A real library is not set up, and is given addresses that only look right."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.kept = [mmap.mmap(-1, BUFFER_BYTES, mmap.MAP_PRIVATE), mmap.mmap(-1, BUFFER_BYTES)]
        self.pageable, self.pinned = map(address_of, self.kept)
        self.device, self.device_too, self.peer = (_reserve() for _ in range(3))
        self.stream = STREAM_PER_THREAD  # a real driver would follow a made-up handle, and crash
        self.event = self.context = self.module = self.group = 0
        self.graph, self.executable = ctypes.c_uint64(), ctypes.c_uint64()
        self.held: dict[str, list[int]] = defaultdict(list)
        self._functions: dict[tuple[str, str], int] = {}

    def function(self, options: Options) -> int:
        key = (options.kernel, options.handle)
        if key not in self._functions:
            self._functions[key] = self._look_up(*key) or self.pageable
        return self._functions[key]

    def _look_up(self, name: str, handle: str) -> int:
        raise NotImplementedError

    def _create_buffers(self, on_device: str, pinned: str) -> None:
        self.device = self.library.create(on_device, BUFFER_BYTES)
        self.peer = self.device_too = self.library.create(on_device, BUFFER_BYTES)
        self.pinned = self.library.create(pinned, BUFFER_BYTES, 0)


class DriverSession(Session):
    def __init__(self, library: Library) -> None:
        super().__init__(library)
        # Run by root, the real cuInit leaves a /dev/nvidiactl behind even where there is no GPU.
        if not library.simulated or library.cuInit(0):
            return
        self.context = library.create("cuDevicePrimaryCtxRetain", 0)
        library.cuCtxSetCurrent(self.context)
        self._create_buffers("cuMemAlloc_v2", "cuMemHostAlloc")
        if library.create("cuDeviceGetCount") > 1:
            library.cuCtxSetCurrent(library.create("cuDevicePrimaryCtxRetain", 1))
            self.peer = library.create("cuMemAlloc_v2", BUFFER_BYTES)
            library.cuCtxSetCurrent(self.context)
        self.module = library.create("cuModuleLoadData", TIMED_IMAGE)
        self.stream, self.event = library.create("cuStreamCreate", 0), library.create("cuEventCreate", 0)
        function = self.function(Options())
        library.cuStreamBeginCapture_v2(self.stream, 0)
        for _ in range(GRAPH_KERNELS):
            library.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, self.stream, duration_parameter(1000), None)
        library.cuStreamEndCapture(self.stream, ctypes.byref(self.graph))
        library.cuGraphInstantiateWithFlags(ctypes.byref(self.executable), self.graph, 0)

    def _look_up(self, name: str, handle: str) -> int:
        symbol = "cuLibraryGetKernel" if handle == "kernel" else "cuModuleGetFunction"
        return self.library.create(symbol, self.module, name.encode())


class Dim3(ctypes.Structure):
    _fields_ = (("x", ctypes.c_uint), ("y", ctypes.c_uint), ("z", ctypes.c_uint))


class RuntimeSession(Session):
    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self._host_stubs = ctypes.CDLL(str(LIB / "libkernels.so"))
        if not library.simulated or library.cudaSetDevice(0):
            return
        self._create_buffers("cudaMalloc", "cudaHostAlloc")
        if library.create("cudaGetDeviceCount") > 1:
            library.cudaSetDevice(1)
            self.peer = library.create("cudaMalloc", BUFFER_BYTES)
            library.cudaSetDevice(0)
        self.stream, self.event = library.create("cudaStreamCreate"), library.create("cudaEventCreate")
        function, one = self.function(Options()), Dim3(1, 1, 1)
        library.cudaStreamBeginCapture(self.stream, 0)
        for _ in range(GRAPH_KERNELS):
            library.cudaLaunchKernel(function, one, one, duration_parameter(1000), 0, self.stream)
        library.cudaStreamEndCapture(self.stream, ctypes.byref(self.graph))
        library.cudaGraphInstantiate(ctypes.byref(self.executable), self.graph, 0)

    def _look_up(self, name: str, handle: str) -> int:
        self.kept.append(text := ctypes.create_string_buffer(name.encode()))
        host_function = ctypes.cast(getattr(self._host_stubs, name, text), ctypes.c_void_p).value
        if not self.library.simulated:
            return host_function
        getattr(self.library, "__cudaRegisterFunction")(TIMED_IMAGE, host_function, text, text)
        return self.library.create("__cudaGetKernel", host_function) if handle == "kernel" else host_function


class UniqueId(ctypes.Structure):
    _fields_ = (("words", ctypes.c_uint64 * 16),)


class NcclSession(Session):
    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self.stream = 0
        self.group = library.create("ncclCommInitRank", 2, UniqueId(), 0)
