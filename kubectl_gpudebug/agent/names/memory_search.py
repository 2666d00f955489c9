"""Looks for a kernel's name in the driver's object behind its handle.

That object's layout is private and changes between drivers, so no offset is assumed. A string that the object points
at is believed only when it can be nothing but a kernel's name, or when it sits where other handles keep theirs.
"""

import re
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

Path = tuple[int, ...]  # the offsets of the pointers that lead from a handle to a string
Reader = Callable[[int, int], bytes]

_SYMBOL = re.compile(rb"[A-Za-z_][\w.$]{2,}(?=\0)")
_GENERATED = re.compile(r"triton_(poi|red|per|tem|for|unk)_\w+")
_OBJECT_BYTES, _LARGEST_OBJECT_BYTES, _NAME_BYTES = 128, 1024, 4096
_MOST_POINTERS = 48
_AGREEING_HANDLES = 2


def strings_behind(read: Reader, handle: int) -> dict[Path, str]:
    """The symbol-like strings within two pointers of a handle."""
    found: dict[Path, str] = {}
    inner: list[tuple[Path, int]] = []
    for offset, pointer in _pointers(read, handle):
        if symbol := _SYMBOL.match(read(pointer, _NAME_BYTES)):
            found[offset,] = symbol[0].decode()
        else:
            inner += (((offset, inner_offset), target) for inner_offset, target in _pointers(read, pointer))
    for path, pointer in inner[:_MOST_POINTERS]:
        if symbol := _SYMBOL.match(read(pointer, _NAME_BYTES)):
            found[path] = symbol[0].decode()
    return found


def _pointers(read: Reader, address: int) -> Iterator[tuple[int, int]]:
    if address % 8:
        return
    # What follows the object is likely another kernel's, so stop where malloc's header says that it ends.
    chunk_bytes = int.from_bytes(read(address - 8, 8), "little") & ~7
    size_bytes = min(chunk_bytes - 8, _LARGEST_OBJECT_BYTES) if 32 <= chunk_bytes < 1 << 16 else _OBJECT_BYTES
    data = read(address, size_bytes)
    words = enumerate(struct.unpack_from(f"={len(data) // 8}Q", data))
    yield from [(8 * index, word) for index, word in words if 1 << 16 <= word < 1 << 56][:_MOST_POINTERS]


class NameLocator:
    """Learns where one process's driver keeps names."""

    def __init__(self) -> None:
        self._votes: Counter[Path] = Counter()
        self._refuted: set[Path] = set()

    @property
    def calibrated(self) -> bool:
        return bool(self._trusted())

    def teach(self, strings: Mapping[Path, str], is_right: Callable[[str], bool]) -> None:
        """Learn from a handle whose name is known in another way."""
        for path, symbol in strings.items():
            if is_right(symbol):
                self._votes[path] += _AGREEING_HANDLES
            elif not symbol.startswith("_Z") or not any(map(is_right, strings.values())):
                self._votes[path] -= 1
            else:
                self._refuted.add(path)

    def choose(self, by_handle: Mapping[int, Mapping[Path, str]], demangles: Callable[[str], bool]) -> dict[int, str]:
        chosen = {}
        first_seen: dict[Path, set[str]] = {}
        for handle, strings in by_handle.items():
            # Only directly: an object further on, such as the module, points at other kernels' names too.
            evident = {
                path: symbol
                for path, symbol in strings.items()
                if len(path) == 1 and path not in self._refuted and (demangles(symbol) or _GENERATED.fullmatch(symbol))
            }
            if symbol := _only(evident.values()):
                chosen[handle] = symbol
                for path in evident:
                    first_seen.setdefault(path, set()).add(symbol)
        self._votes.update({path: len(symbols) for path, symbols in first_seen.items()})
        trusted = self._trusted()
        for handle, strings in by_handle.items():
            if symbol := _only(symbol for path, symbol in strings.items() if path in trusted):
                chosen[handle] = symbol
        return chosen

    def _trusted(self) -> set[Path]:
        agreed = {path for path, votes in self._votes.items() if votes >= _AGREEING_HANDLES} - self._refuted
        return {path for path in agreed if len(path) == 1} or agreed


def _only(symbols: Iterable[str]) -> str | None:
    distinct = set(symbols)
    return distinct.pop() if len(distinct) == 1 else None
