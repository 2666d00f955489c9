"""Names from the symbol tables of the target's files."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing

from kubectl_gpudebug.agent.address_space import AddressSpace, Mapping
from kubectl_gpudebug.agent.elf import ElfFile

_STUB = "__device_stub_"
_SCOPE_LENGTH = re.compile(r"[NL]{0,2}([1-9]\d{0,4})")
_NVCC_STUB = re.compile(rf"_ZL?\d+{_STUB}_Z")
_MAX_STATICS_BYTES = 128 << 20  # in all of a process's files together
_CHUNK_BYTES = 1 << 20
_MAX_HITS = 1 << 16


def kernel_of_static(symbol: str) -> str | None:
    """The kernel's symbol, from that of the `__handle` static in its launch stub.

    The stub's own name is the prefix and the kernel's symbol, and mangling puts its length in front.
    """
    if not symbol.startswith("_ZZ") or "8__handle" not in symbol:
        return None
    end = len("_ZZ")
    while (match := _SCOPE_LENGTH.match(symbol, end)) and (end := match.end() + int(match[1])) <= len(symbol):
        if (scope := symbol[match.end() : end]).startswith(_STUB):
            return scope.removeprefix(_STUB) or None
    return None


def host_symbols(space: AddressSpace, addresses: Collection[int]) -> dict[int, str]:
    """Until CUDA 12, the runtime knows a kernel by the address of a host function that has the kernel's name."""
    by_mapping: dict[Mapping, list[int]] = defaultdict(list)
    for address in addresses:
        if (mapping := space.find(address)) and mapping.inode and "x" in mapping.permissions:
            by_mapping[mapping].append(address)
    found = {}
    for mapping, wanted in by_mapping.items():
        for file, bias in _opened(space, mapping):
            for address, symbols in file.names_at([address - bias for address in wanted]).items():
                # "$x" marks code on Arm, and a compiler may fold a host function into the stub that it calls.
                own = (symbol for symbol in symbols if not symbol.startswith("$") and not _NVCC_STUB.match(symbol))
                kernels = {symbol.removeprefix(_STUB).removesuffix(".localalias") for symbol in own}
                # The linker may fold identical functions, and then the address does not say which was meant.
                if len(kernels) == 1:
                    found[address + bias] = kernels.pop()
    return found


def handle_statics(space: AddressSpace, handles: Collection[int]) -> dict[int, str]:
    """From CUDA 13, each launch stub keeps its kernel's handle in a static variable."""
    candidates: dict[int, set[str]] = defaultdict(set)
    budget_bytes = _MAX_STATICS_BYTES
    for mapping in space.code_files():
        for file, bias in _opened(space, mapping):
            statics = file.section(".bss")
            if not (statics and file.section(".nvFatBinSegment") and file.section(".symtab")):
                continue
            size_bytes = min(statics.size_bytes, budget_bytes)
            budget_bytes -= size_bytes
            holders = _find_words(space, statics.address + bias, size_bytes, set(handles))
            for address, symbols in file.names_at([address - bias for address in holders]).items() if holders else ():
                candidates[holders[address + bias]].update(filter(None, map(kernel_of_static, symbols)))
    return {handle: symbols.pop() for handle, symbols in candidates.items() if len(symbols) == 1}


def _opened(space: AddressSpace, mapping: Mapping) -> Iterator[tuple[ElfFile, int]]:
    """The mapped file and its load bias, if it has them."""
    if file := ElfFile.mapped_at(space.pid, mapping):
        with closing(file):
            if (bias := file.load_bias(mapping)) is not None:
                yield file, bias


def _find_words(space: AddressSpace, start: int, size_bytes: int, wanted: set[int]) -> dict[int, int]:
    """The addresses in a range that hold one of the wanted values."""
    found: dict[int, int] = {}
    address, end = start + -start % 8, start + size_bytes
    while address < end and len(found) < _MAX_HITS:
        chunk = space.read(address, min(_CHUNK_BYTES, end - address))
        words = memoryview(chunk)[: len(chunk) // 8 * 8].cast("Q")
        if not words:
            break
        if not wanted.isdisjoint(words):
            found.update((address + 8 * index, word) for index, word in enumerate(words) if word in wanted)
        address += words.nbytes
    return found
