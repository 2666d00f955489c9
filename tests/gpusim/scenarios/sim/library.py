"""A CUDA or NCCL library, simulated or real, called through ctypes."""

import ctypes
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

LIB = Path(__file__).resolve().parents[2] / "lib"
TIMED_IMAGE = b"gpusim"  # the kernels of this module last as many ns as their first parameter says


def widen(*arguments: Any) -> list[Any]:
    """ctypes would cut a Python int to 32 bits. Every integer argument takes a whole register or stack slot anyway."""
    return [ctypes.c_uint64(argument) if isinstance(argument, int) else argument for argument in arguments]


def duration_parameter(duration_ns: int) -> Any:
    return ctypes.pointer(ctypes.pointer(ctypes.c_uint64(duration_ns)))


class Library:
    """`library.cuInit(0)` makes the call and returns its code."""

    def __init__(self, path: str | Path, mode: int = ctypes.DEFAULT_MODE) -> None:
        self.handle = ctypes.CDLL(str(path), mode)
        self.simulated = hasattr(self.handle, "gpusimCalls")

    def __getattr__(self, symbol: str) -> Callable[..., int]:
        function = getattr(self.handle, symbol)
        return lambda *arguments: function(*widen(*arguments))

    def create(self, symbol: str, *arguments: Any) -> int:
        """Calls a function whose first parameter receives a handle or an address, and returns that; 0 if it failed."""
        result = ctypes.c_uint64()
        return 0 if getattr(self, symbol)(ctypes.byref(result), *arguments) else result.value

    def report(self, symbol: str) -> dict[str, Any]:
        """One of the simulator's JSON reports; empty for a real library."""
        if not self.simulated:
            return {}
        function = getattr(self.handle, symbol)
        function.restype = ctypes.c_char_p
        return json.loads(function().decode(errors="replace"))
