"""Two things in CPython's state that py-spy does not report: where the GIL is, and whether garbage is being collected.

The addresses come from py-spy's log. The layouts are those of pycore_gc.h and pycore_interp.h in Python 3.8 to 3.14.
"""

import re
import struct
from typing import NamedTuple, Self

from kubectl_gpudebug.agent.address_space import read_memory

_VERSION = re.compile(rb"\] python version 3\.(\d{1,2})\.")
_RUNTIME = re.compile(rb"\] got symbol _PyRuntime \(0x([0-9a-f]{1,16})\)")
_INTERPRETER = re.compile(rb"\] Found interpreter at 0x([0-9a-f]{1,16})")

_RUNTIME_BYTES, _INTERPRETER_BYTES = 2048, 16_384  # the GIL and the collector's state lie this near the start
_GENERATIONS_BYTES = 72
_POINTER_TO_FLAG_BYTES = 104  # from `generation0` to `collecting`
_COLLECTOR_OFFSET_AT, _COLLECTOR_TO_FLAG_BYTES = 88, 192  # in Python 3.14
_WORD = struct.Struct("Q")


class Interpreter(NamedTuple):
    minor_version: int
    runtime: int
    state: int

    @classmethod
    def from_log(cls, log: bytes) -> Self | None:
        version, runtime, state = (pattern.search(log) for pattern in (_VERSION, _RUNTIME, _INTERPRETER))
        return cls(int(version[1]), int(runtime[1], 16), int(state[1], 16)) if version and runtime and state else None

    @property
    def gil(self) -> tuple[range, ...]:
        start, size = (self.state, _INTERPRETER_BYTES) if self.minor_version >= 12 else (self.runtime, _RUNTIME_BYTES)
        return (range(start, start + size),)

    def is_collecting(self, pid: int) -> bool | None:
        address = self._flag_address(pid)
        return {0: False, 1: True}.get(_read_word(pid, address) & 0xFFFFFFFF) if address else None

    def _flag_address(self, pid: int) -> int | None:
        if self.minor_version == 14:  # its runtime begins with a table of offsets for debuggers
            return self.state + _read_word(pid, self.runtime + _COLLECTOR_OFFSET_AT) + _COLLECTOR_TO_FLAG_BYTES
        if not 8 <= self.minor_version <= 13:
            return None
        # The offset differs between patch releases. The three generations are followed by a pointer to the first.
        start = self.runtime if self.minor_version == 8 else self.state
        memory = read_memory(pid, start, _INTERPRETER_BYTES)
        words = memoryview(memory)[: len(memory) & -_WORD.size].cast("Q")
        addresses = range(start, start + len(memory), _WORD.size)
        pointers = (at for at, word in zip(addresses, words, strict=False) if word == at - _GENERATIONS_BYTES)
        return next((at + _POINTER_TO_FLAG_BYTES for at in pointers), None)


def _read_word(pid: int, address: int) -> int:
    """All ones if it cannot be read."""
    word: int = _WORD.unpack(read_memory(pid, address, _WORD.size).ljust(_WORD.size, b"\xff"))[0]
    return word
