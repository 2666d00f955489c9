"""The CUDA libraries that a process has mapped, and the places in them to probe."""

import platform
import re
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kubectl_gpudebug.agent.address_space import AddressSpace, Mapping
from kubectl_gpudebug.agent.elf import ElfFile
from kubectl_gpudebug.agent.probes.sites import PROLOGUE_BYTES, emulated_site
from kubectl_gpudebug.analysis.catalog.cuda_functions import FUNCTIONS, PER_THREAD_SUFFIXES, Function
from kubectl_gpudebug.records.apis import Layer

# Wheels rename what they bundle, as in libcudart-d0da41ae.so.11.0.
_FILE_NAME = re.compile(r"lib(cuda|cudart|nccl)(-[0-9a-f]+)?\.so")
_LAYERS: dict[str, Layer] = {"cuda": "driver", "cudart": "runtime", "nccl": "nccl"}
_PREFIXES: dict[Layer, str] = {"driver": "cu", "runtime": "cuda", "nccl": "nccl"}
_SYMBOLS = frozenset(
    {function.symbol + suffix for function in FUNCTIONS for suffix in ("", *PER_THREAD_SUFFIXES)}
    | {function.only_beside for function in FUNCTIONS if function.only_beside}
)
_MAX_FILES = 4096
_MAX_LIBRARIES = 16
_FIRST_LAYERS = ("cuda", "nccl", "cudart")


@dataclass(frozen=True, eq=False)
class Site:
    function: Function
    symbol: str
    offset: int
    emulated: bool


@dataclass(frozen=True, eq=False)
class Library:
    path: str
    layer: Layer
    file: ElfFile
    sites: tuple[Site, ...]


def find_sites(file: ElfFile, layer: Layer, *, local: bool = False) -> tuple[Site, ...]:
    addresses = file.functions(_PREFIXES[layer], _SYMBOLS, local=local)
    machine = platform.machine()
    sites: dict[int, Site] = {}
    for function in FUNCTIONS:
        if function.layer != layer or function.machine not in (None, machine):
            continue
        if function.only_beside and function.only_beside not in addresses:
            continue
        for symbol in (function.symbol + suffix for suffix in ("", *PER_THREAD_SUFFIXES)):
            address = addresses.get(symbol)
            offset = None if address is None else file.offset_of(address)
            if offset is None or offset in sites:
                continue
            ahead = emulated_site(file.read(offset, PROLOGUE_BYTES)) if machine == "x86_64" else None
            sites[offset] = Site(function, symbol, offset + (ahead or 0), ahead is not None)
    return tuple(sites.values())


class LibraryFinder:
    """Looks into each file once, however many processes map it."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], list[tuple[Layer, tuple[Site, ...]]]] = {}

    def open(self, pid: int, mapping: Mapping) -> Iterator[Library]:
        """A library's file is closed with its last reference, so that it is still open for an attach under way."""
        file = ElfFile.mapped_at(pid, mapping)
        if file is None:
            return
        try:
            if file.identity not in self._known:
                if len(self._known) >= _MAX_FILES:
                    self._known.clear()
                self._known[file.identity] = [(layer, sites) for layer, sites in _examine(file, mapping) if sites]
            for layer, sites in self._known[file.identity]:
                library = Library(mapping.path, layer, file.duplicate(), sites)
                weakref.finalize(library, library.file.close)
                yield library
        finally:
            file.close()


def _examine(file: ElfFile, mapping: Mapping) -> Iterator[tuple[Layer, tuple[Site, ...]]]:
    soname = file.soname()
    named = _FILE_NAME.match(mapping.file_name) or _FILE_NAME.match(soname)
    layer = _LAYERS[named[1]] if named else None
    if layer:
        yield layer, find_sites(file, layer)
    # nvcc links the runtime statically by default. Its functions are then local symbols, unless they were stripped.
    may_hold_runtime = file.section(".nvFatBinSegment") or file.section(".interp")
    if layer in (None, "nccl") and may_hold_runtime:
        dynamic = file.functions("cuda", _SYMBOLS)
        if None not in dynamic.values():
            yield "runtime", find_sites(file, "runtime", local=True)


class MappedLibraries:
    """One process's libraries, kept open so that a later attach reaches the same files."""

    def __init__(self, finder: LibraryFinder, pid: int) -> None:
        self._finder = finder
        self._pid = pid
        self._by_file: dict[tuple[int, str], list[Library]] = {}
        self.too_many = False

    def __iter__(self) -> Iterator[Library]:
        return (library for libraries in self._by_file.values() for library in libraries)

    def __bool__(self) -> bool:
        return any(self._by_file.values())

    def refresh(self, has_time: Callable[[], bool] = lambda: True) -> bool:
        """False if time ran out first. The next call goes on from there."""
        before, self._by_file = self._by_file, {}
        mappings = {(each.inode, each.file_name): each for each in AddressSpace(self._pid).code_files()}
        count, complete, self.too_many = 0, True, False
        for key in sorted(mappings, key=lambda key: _urgency(key[1]))[:_MAX_FILES]:
            if key in before:
                libraries = before.pop(key)
            elif has_time():
                libraries = list(self._finder.open(self._pid, mappings[key]))
            else:
                complete = False
                continue
            self._by_file[key] = libraries
            count += len(libraries)
            if count > _MAX_LIBRARIES:
                del self._by_file[key]
                self.too_many = True
                break
        return complete


def _urgency(file_name: str) -> int:
    """The driver comes first, so that no number of runtimes can crowd it out."""
    named = _FILE_NAME.match(file_name)
    return _FIRST_LAYERS.index(named[1]) if named else len(_FIRST_LAYERS)
