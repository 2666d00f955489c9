"""A line out for each symbol in: its name, or nothing. The argument, if there is one, is the path of libLLVM."""

import ctypes
import os
import resource
import sys
from collections.abc import Callable

_MAX_NAME_BYTES = 1 << 16
_LONGEST_FOR_GNU = 1024
_MEMORY_BYTES = 32 << 20
_NOBODY = 65534

Demangler = Callable[[bytes], bytes | None]


def _like_cxa(library: ctypes.CDLL, name: str) -> Demangler:
    function = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p, *[ctypes.c_void_p] * 3)((name, library))
    return lambda symbol: function(symbol, None, None, None)


def _llvm(path: str) -> Demangler:
    library = ctypes.CDLL(path)
    until_16 = "_ZN4llvm15itaniumDemangleEPKcPcPmPi"
    if hasattr(library, until_16):
        return _like_cxa(library, until_16)
    # Later releases take a string_view, which travels as a length and a pointer, and from 18 a flag.
    in_17 = "_ZN4llvm15itaniumDemangleESt17basic_string_viewIcSt11char_traitsIcEE"
    prototype = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_bool)
    for name in (in_17 + "b", in_17):
        if hasattr(library, name):
            function = prototype((name, library))
            return lambda symbol: function(len(symbol), symbol, True)
    return lambda _: None


def main() -> None:
    symbols = sys.stdin.buffer.read().split(b"\n")
    demanglers = [_like_cxa(ctypes.CDLL("libstdc++.so.6"), "__cxa_demangle")]
    if any(len(symbol) > _LONGEST_FOR_GNU for symbol in symbols):
        demanglers += map(_llvm, sys.argv[1:2])
    with open("/proc/self/statm") as statm:
        limit_bytes = int(statm.read().split()[0]) * resource.getpagesize() + _MEMORY_BYTES
    for limit, most in ((resource.RLIMIT_AS, limit_bytes), (resource.RLIMIT_CPU, 2), (resource.RLIMIT_CORE, 0)):
        resource.setrlimit(limit, (most, most))
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(_NOBODY)
        os.setuid(_NOBODY)
    for symbol in symbols:
        name = next(filter(None, (demangler(symbol) for demangler in demanglers)), b"")
        os.write(1, name[:_MAX_NAME_BYTES].replace(b"\n", b" ") + b"\n")


if __name__ == "__main__":
    main()
