"""memfd_create, which `os` lacks in a Python built for old systems, such as conda's and the krew archive's."""

import ctypes
import os

_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


def create_memory_file(name: str) -> int:
    fd: int = _libc.memfd_create(name.encode(), _MFD_CLOEXEC)
    if fd == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd
