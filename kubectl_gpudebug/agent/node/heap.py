"""Keeps the heap of a process that runs for months from growing with the threads that it has had."""

import contextlib
import ctypes
import gc

_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """glibc would make up to eight for each core, and never gives one back."""
    with contextlib.suppress(AttributeError):  # not glibc
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    """By itself, glibc gives the kernel back only the top of its heap."""
    gc.collect()
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
