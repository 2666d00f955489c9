"""Recognises a CUDA runtime that was linked statically and then stripped, and so has nothing to put a probe on."""

from collections.abc import Callable
from contextlib import closing
from itertools import islice

from kubectl_gpudebug.agent.address_space import AddressSpace
from kubectl_gpudebug.agent.elf import ElfFile

_REGISTER = "__cudaRegisterFatBinary"
_MAX_FILES = 4096


class StrippedRuntimes:
    """Looks into each file once, however many processes map it."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], bool] = {}

    def mapped_by(self, pid: int, has_time: Callable[[], bool]) -> tuple[str, ...] | None:
        """The names of the files that hold one. None if time ran out first."""
        names = []
        for mapping in islice(AddressSpace(pid).code_files(), _MAX_FILES):
            if file := ElfFile.mapped_at(pid, mapping):
                with closing(file):
                    if file.identity not in self._known and not has_time():
                        return None
                    if self._holds_one(file):
                        names.append(mapping.file_name)
        return tuple(names)

    def _holds_one(self, file: ElfFile) -> bool:
        if file.identity not in self._known:
            if len(self._known) >= _MAX_FILES:
                self._known.clear()
            # Device code is registered through the runtime, so a file that imports none carries its own.
            self._known[file.identity] = bool(
                not file.section(".symtab")
                and file.section(".nvFatBinSegment")
                and not file.functions("__cuda", [_REGISTER])
            )
        return self._known[file.identity]
