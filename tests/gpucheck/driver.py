"""What the workload asks of the driver directly, because PyTorch has no call for it."""

import ctypes
import functools

KERNELS = {"function": ("_Z5firstv", "_Z6secondv"), "kernel": ("_Z5thirdv", "_Z6fourthv")}
_SIZE = ctypes.c_size_t(4 << 20)
_DEFAULT_STREAMS = {"legacy": 1, "per-thread": 2}
_ATTACH_GLOBAL = 1
_kept = []


class DriverError(RuntimeError):
    pass


@functools.cache
def _library():
    return ctypes.CDLL("libcuda.so.1")


def call(symbol, *arguments):
    if code := getattr(_library(), symbol)(*arguments):
        raise DriverError(f"{symbol} returned {code}")


def _make(symbol, *arguments):
    made = ctypes.c_void_p()
    call(symbol, ctypes.byref(made), *arguments)
    return made


def allocate():
    """An address in each kind of memory."""
    pageable, registered = (ctypes.create_string_buffer(_SIZE.value) for _ in range(2))
    _kept.extend((pageable, registered))
    call("cuMemHostRegister_v2", registered, _SIZE, 0)
    return {
        "device": _make("cuMemAlloc_v2", _SIZE).value,
        "stream-ordered": _make("cuMemAllocAsync", _SIZE, None).value,
        "pinned": _make("cuMemHostAlloc", _SIZE, 0).value,
        "managed": _make("cuMemAllocManaged", _SIZE, _ATTACH_GLOBAL).value,
        "pageable": ctypes.addressof(pageable),
        "registered": ctypes.addressof(registered),
    }


def load_kernels():
    """The handles of kernels that have no host symbol, by name: some `CUfunction`, some `CUkernel`."""

    def ptx(names):
        entries = "".join(f".visible .entry {name}() {{ ret; }}\n" for name in names)
        _kept.append(f".version 7.0\n.target sm_70\n.address_size 64\n{entries}".encode())
        return _kept[-1]

    module = _make("cuModuleLoadData", ptx(KERNELS["function"]))
    handles = {name: _make("cuModuleGetFunction", module, name.encode()).value for name in KERNELS["function"]}
    if hasattr(_library(), "cuLibraryLoadData"):
        library = _make("cuLibraryLoadData", ptx(KERNELS["kernel"]), None, None, 0, None, None, 0)
        handles |= {name: _make("cuLibraryGetKernel", library, name.encode()).value for name in KERNELS["kernel"]}
    return handles


def look_up(apis, symbols):
    """Which of `symbols` the driver hands out for each API that it knows; None where it is none of them."""
    library = _library()
    exported = {ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value: symbol for symbol in symbols}
    version = ctypes.c_int()
    call("cuDriverGetVersion", ctypes.byref(version))
    found = {}
    for api in apis:
        for stream, flags in _DEFAULT_STREAMS.items():
            address = ctypes.c_void_p()
            library.cuGetProcAddress(api.encode(), ctypes.byref(address), version, ctypes.c_uint64(flags))
            if address.value:
                found[f"{api} ({stream})"] = exported.get(address.value)
    return found


def copy_unified(destination, source, size_bytes):
    call("cuMemcpyAsync", ctypes.c_uint64(destination), ctypes.c_uint64(source), ctypes.c_size_t(size_bytes), None)
