"""Gives freed memory back to the kernel, which glibc does by itself only from the top of its heap."""

import contextlib
import ctypes


def trim_heap() -> None:
    with contextlib.suppress(AttributeError):  # not glibc
        ctypes.CDLL(None).malloc_trim(0)
