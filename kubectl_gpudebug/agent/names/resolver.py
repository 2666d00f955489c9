"""Combines the clues about one process's kernels into names."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from kubectl_gpudebug.agent.address_space import AddressSpace
from kubectl_gpudebug.agent.names import symbols
from kubectl_gpudebug.agent.names.demangle import demangle
from kubectl_gpudebug.agent.names.memory_search import NameLocator, strings_behind
from kubectl_gpudebug.agent.probes.layout import NAME_BYTES
from kubectl_gpudebug.records.trace import KernelName

_MOST_HANDLES = 8192
_MOST_LOOKUPS = 2048  # a library may look up thousands of kernels that it never launches
_BATCH = 512
_TEACHERS = 4
_MOST_ALIASES = 2  # a function may be known both by its kernel and by its host address
_LONGEST_CHAIN = 6
_PAIRING_S = 10.0  # a kernel that no window has paired by then is most likely launched past the runtime
_CLANG_STUB = "__device_stub__"
_CUT = "…"
# The driver's name for such a kernel is not the one we have, so it says nothing on where the driver keeps names.
_SPELLED_OTHERWISE = ("Unvdl", "Unvdtl", "Unvhdl", "__nv_dl_tag", _CLANG_STUB, _CUT)

_Value = TypeVar("_Value")


def _remember(table: dict[int, _Value], key: int, value: _Value, most: int = _MOST_HANDLES) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]


@dataclass
class _Kernel:
    caller: int
    seen_s: float
    name_hash: int | None = None
    named: bool = False


class Resolver:
    def __init__(self, process: int, pid: int) -> None:
        self._process, self._pid = process, pid
        self._kernels: dict[int, _Kernel] = {}
        self._aliases: dict[int, tuple[int, ...]] = {}  # newest first
        self._lookups: dict[int, str] = {}
        self._due: dict[int, None] = {}
        self._locator = NameLocator()

    @property
    def has_work(self) -> bool:
        return bool(self._due)

    @property
    def wants_pairing_until_s(self) -> float:
        """On the monotonic clock."""
        waiting = (kernel for kernel in self._kernels.values() if not kernel.named)
        return max((kernel.seen_s + _PAIRING_S for kernel in waiting), default=0.0)

    def launched(self, handle: int, caller: int) -> None:
        if handle not in self._kernels:
            _remember(self._kernels, handle, _Kernel(caller, time.monotonic()))
            _remember(self._due, handle, None)

    def aliased(self, handle: int, other: int) -> None:
        known = self._aliases.get(handle, ())
        _remember(self._aliases, handle, tuple(dict.fromkeys((other, *known)))[:_MOST_ALIASES])
        if (kernel := self._kernels.get(handle)) and (not kernel.named or (known and other not in known)):
            _remember(self._due, handle, None)

    def called_from(self, handle: int, caller: int) -> None:
        if kernel := self._kernels.get(handle):
            kernel.caller = caller

    def looked_up(self, handle: int, symbol: str) -> None:
        cut = len(symbol) >= NAME_BYTES - 1
        _remember(self._lookups, handle, symbol + _CUT * cut, _MOST_LOOKUPS)
        if handle in self._kernels:
            _remember(self._due, handle, None)

    def resolve(self) -> Iterator[KernelName]:
        """Tries a batch of the handles that have new clues, surest source first."""
        batch = list(islice(self._due, _BATCH))
        for handle in batch:
            del self._due[handle]
        handles = [handle for handle in batch if handle in self._kernels]
        space = AddressSpace(self._pid)
        sources: dict[str, Callable[[Collection[int]], dict[int, str]]] = {
            "look-up": lambda wanted: self._looked_up(wanted, cut=False),
            "host symbol": lambda wanted: symbols.host_symbols(space, wanted),
            "handle static": lambda wanted: symbols.handle_statics(space, wanted),
            "cut look-up": lambda wanted: self._looked_up(wanted, cut=True),
        }
        found: dict[int, tuple[str, str]] = {}
        for source, search in sources.items():
            chains = {handle: self._chain(handle) for handle in handles if handle not in found}
            answers = search({link for chain in chains.values() for link in chain}) if chains else {}
            for handle, chain in chains.items():
                if symbol := next((answers[link] for link in chain if link in answers), None):
                    found[handle] = symbol, source
        names = self._search_memory(space, handles, found)
        for handle in handles:
            yield from self._new_names(space, handle, found.get(handle), names)

    def _looked_up(self, handles: Collection[int], *, cut: bool) -> dict[int, str]:
        known = ((handle, self._lookups[handle]) for handle in handles if handle in self._lookups)
        return {handle: symbol for handle, symbol in known if symbol.endswith(_CUT) == cut}

    def _chain(self, handle: int) -> list[int]:
        """The handle, and what else the same kernel is known by: function, then kernel, then host address."""
        chain = [handle]
        for link in chain:
            chain += [other for other in self._aliases.get(link, ()) if other not in chain]
            del chain[_LONGEST_CHAIN:]
        return chain

    def _search_memory(
        self, space: AddressSpace, handles: list[int], found: dict[int, tuple[str, str]]
    ) -> dict[str, str]:
        """Adds to `found`, and gives the demangled form of every symbol in it."""
        exact = [h for h, (symbol, _) in found.items() if not any(mark in symbol for mark in _SPELLED_OTHERWISE)]
        teachers = [] if self._locator.calibrated else exact[:_TEACHERS]
        unknown = [handle for handle in handles if handle not in found and not self._kernels[handle].named]
        strings = {handle: strings_behind(space.read, handle) for handle in (*teachers, *unknown)}
        names = demangle(
            [*(symbol for symbol, _ in found.values()), *(s for by in strings.values() for s in by.values())]
        )
        was_calibrated = self._locator.calibrated
        for handle in teachers:
            self._locator.teach(strings[handle], found[handle][0].__eq__)
        chosen = self._locator.choose({handle: strings[handle] for handle in unknown}, names.__contains__)
        found.update((handle, (symbol, "handle memory")) for handle, symbol in chosen.items())
        if self._locator.calibrated and not was_calibrated:
            self._due.update((h, None) for h, kernel in self._kernels.items() if not kernel.named and h not in handles)
        return names

    def _new_names(
        self, space: AddressSpace, handle: int, found: tuple[str, str] | None, names: dict[str, str]
    ) -> Iterator[KernelName]:
        kernel = self._kernels[handle]
        if found:
            name, source = names.get(found[0], found[0]).replace(_CLANG_STUB, ""), found[1]
        elif not kernel.named and (caller := space.find(kernel.caller)) and caller.inode:
            name, source = caller.file_name, "caller"
        else:
            return
        kernel.named = found is not None
        if kernel.name_hash != hash(name):
            kernel.name_hash = hash(name)
            yield KernelName(self._process, handle, name, kernel.named, source)
