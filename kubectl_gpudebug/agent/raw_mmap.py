"""mmap itself. Python's module holds a descriptor for each mapping, and gives no address for a read-only one."""

import ctypes
import os

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_ssize_t
_mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long


def map_for_good(fd: int, size_bytes: int, protection: int, flags: int) -> int:
    """The address of a mapping that is never undone."""
    address: int = _mmap(None, size_bytes, protection, flags, fd, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address
