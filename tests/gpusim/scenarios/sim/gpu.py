"""The few things that a framework does with a GPU, for scenarios to be written in."""

import ctypes
import functools
from collections.abc import Callable

from .library import TIMED_IMAGE, Library, duration_parameter, widen


class CudaError(RuntimeError):
    pass


class Gpu:
    """One device and one stream, through the driver API. `driver` is there for everything else."""

    def __init__(self, device: int = 0, host_ns_per_call: int = 3000) -> None:
        self.driver = Library("libcuda.so.1")
        self._check("cuInit", 0)
        self._check("cuCtxSetCurrent", self._create("cuDevicePrimaryCtxRetain", device))
        self.driver.gpusimSetHostTime(host_ns_per_call)
        self.stream = self._create("cuStreamCreate", 1)
        self._module = self._create("cuModuleLoadData", TIMED_IMAGE)

    def kernel(self, name: str, duration_us: float, grid: int = 1024, block: int = 128) -> Callable[[], int]:
        """A function that launches this kernel."""
        function = self._create("cuModuleGetFunction", self._module, name.encode())
        parameters = duration_parameter(round(duration_us * 1000))
        arguments = widen(function, grid, 1, 1, block, 1, 1, 0, self.stream, parameters, None)
        return functools.partial(self.driver.handle.cuLaunchKernel, *arguments)

    def allocate(self, size_bytes: int) -> int:
        return self._create("cuMemAlloc_v2", size_bytes)

    def allocate_pinned(self, size_bytes: int) -> int:
        return self._create("cuMemHostAlloc", size_bytes, 0)

    def upload(self, device_address: int, host_address: int, size_bytes: int) -> None:
        self._check("cuMemcpyHtoDAsync_v2", device_address, host_address, size_bytes, self.stream)

    def download(self, host_address: int, device_address: int, size_bytes: int) -> None:
        self._check("cuMemcpyDtoHAsync_v2", host_address, device_address, size_bytes, self.stream)

    def zero(self, device_address: int, size_bytes: int) -> None:
        self._check("cuMemsetD8Async", device_address, 0, size_bytes, self.stream)

    def synchronize(self) -> None:
        self._check("cuStreamSynchronize", self.stream)

    def _create(self, symbol: str, *arguments: object) -> int:
        result = ctypes.c_uint64()
        self._check(symbol, ctypes.byref(result), *arguments)
        return result.value

    def _check(self, symbol: str, *arguments: object) -> None:
        if code := getattr(self.driver, symbol)(*arguments):
            raise CudaError(f"{symbol} returned {code}")
