"""Signs that a process uses the CUDA driver, rather than merely having inherited or loaded it.

Registering a probe holds up every fork on the node, so the workers of a data loader must get none. These signs are read
from /proc alone.
"""

import os
import re
import zlib

from kubectl_gpudebug.agent.address_space import AddressSpace, Mapping
from kubectl_gpudebug.agent.discovery import ProcessStatus
from kubectl_gpudebug.agent.proc import list_tids, read_proc

# The names that driver 595 gives its threads. A fork inherits none.
_DRIVER_THREAD = re.compile(rb"cuda(-EvtHandlr|-uvmfd|[0-9a-f]{11})\n")
_MOST_THREADS = 512
_MOST_DATA_BYTES = 64 << 10  # NVIDIA's has 20 KiB


def driver_data(pid: int, path_part: str = "/libcuda.so") -> Mapping | None:
    """Where the driver's variables are in a process."""
    return AddressSpace(pid).data_of(path_part)


class DriverUse:
    """Watches one process."""

    def __init__(self) -> None:
        self.data: Mapping | None = None
        self._code_kb = self._thread_count = -1
        self._checksum: int | None = None
        self._thread_looks_left = 0

    def has_driver_thread(self, status: ProcessStatus) -> bool:
        if status.thread_count != self._thread_count:
            self._thread_count, self._thread_looks_left = status.thread_count, 2  # a thread is named after it starts
        if status.thread_count == 1 or not self._thread_looks_left:
            return False
        self._thread_looks_left -= 1
        tids = (tid for tid in list_tids(status.pid)[:_MOST_THREADS] if tid != status.pid)
        return any(_DRIVER_THREAD.fullmatch(read_proc(status.pid, f"task/{tid}/comm", 32)) for tid in tids)

    def locate_data(self, status: ProcessStatus, ancestors: Mapping | None) -> None:
        """`ancestors` is where an ancestor has it. Reading a process's maps takes milliseconds, so that comes last."""
        if self.data or status.code_kb == self._code_kb:
            return
        self._code_kb = status.code_kb
        inherited = status.forked and ancestors and _maps(status.pid, ancestors)
        self.data = ancestors if inherited else driver_data(status.pid)

    def data_changed(self, status: ProcessStatus) -> bool:
        """Initialising the driver writes its variables, and nothing but the driver's own code does."""
        if not (self.data and status.past_fork) or (checksum := _checksum(status.pid, self.data)) is None:
            return False
        before, self._checksum = self._checksum, checksum
        return before not in (None, checksum)


def _maps(pid: int, mapping: Mapping) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}") == mapping.path
    except OSError:
        return False


def _checksum(pid: int, mapping: Mapping) -> int | None:
    """Not through process_vm_readv, which pins pages and so gives a fork its own copy of each."""
    if not _maps(pid, mapping):
        return None
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            size_bytes = min(_MOST_DATA_BYTES, mapping.end - mapping.start)
            content = os.pread(memory.fileno(), size_bytes, mapping.start)
    except (OSError, OverflowError):
        return None
    return zlib.crc32(content) if len(content) == size_bytes else None
