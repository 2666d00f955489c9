"""Which kernel each handle stands for."""

from typing import NamedTuple

from kubectl_gpudebug.records.totals import OTHER_KERNELS
from kubectl_gpudebug.records.trace import KernelName
from kubectl_gpudebug.text.kernel_names import OTHER_KERNELS_NAME

MAX_HANDLES = 1 << 16
MAX_NAME_CHARACTERS = 16 << 20
_CHARACTERS_PER_ENTRY = 200  # so that many short names also reach the limit


class Kernel(NamedTuple):
    name: str
    named: bool


OTHER = Kernel(OTHER_KERNELS_NAME, named=False)


class KernelNames:
    """Once it is full, new kernels go by their handles."""

    def __init__(self) -> None:
        self._by_process: dict[int, dict[int, Kernel]] = {}
        self._handles = 0
        # Eight ranks run the same kernels, whose names can take kilobytes: each is kept once.
        self._distinct: dict[Kernel, Kernel] = {}
        self._characters = 0

    def add(self, record: KernelName) -> None:
        handles = self._by_process.setdefault(record.process, {})
        old = handles.get(record.handle)
        if record.handle == OTHER_KERNELS or not record.name or (old and old.named and not record.named):
            return
        if old:
            del handles[record.handle]
            self._handles -= 1
        kernel = Kernel(record.name, record.named)
        size = 0 if kernel in self._distinct else len(kernel.name) + _CHARACTERS_PER_ENTRY
        if self._handles < MAX_HANDLES and self._characters + size <= MAX_NAME_CHARACTERS:
            handles[record.handle] = self._distinct.setdefault(kernel, kernel)
            self._handles += 1
            self._characters += size

    def forget(self, process: int) -> None:
        self._handles -= len(self._by_process.pop(process, ()))

    def find(self, process: int, handle: int) -> Kernel:
        if handle == OTHER_KERNELS:
            return OTHER
        return self._by_process.get(process, {}).get(handle) or Kernel(f"{handle:#x}", named=False)
