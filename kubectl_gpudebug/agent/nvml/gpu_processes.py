"""Names the target's processes that hold a GPU, when no probes are there to find them."""

import itertools
import time
from collections.abc import Callable, Sequence

from kubectl_gpudebug.agent.discovery import ProcessStatus, describe
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.trace import ProcessExit


class GpuProcesses:
    def __init__(self, emit: Callable[[Record], None]) -> None:
        self._emit = emit
        self._listed: dict[str, set[int]] = {}  # replaced whole, since two threads use it
        self._named: dict[tuple[int, ...], int] = {}
        self._ids = itertools.count(1)

    def relay(self, record: Record) -> None:
        """Passes on what NVML reports, and notes the processes in it."""
        if isinstance(record, GpuSample) and record.processes is not None:
            self._listed = self._listed | {record.uuid: {process.pid for process in record.processes}}
        self._emit(record)

    def follow(self, processes: Sequence[ProcessStatus]) -> None:
        now_ns = time.monotonic_ns()
        for gone in self._named.keys() - {status.incarnation for status in processes}:
            self._emit(ProcessExit(self._named.pop(gone), now_ns))
        listed = {pid for pids in self._listed.values() for pid in pids}
        for status in processes:
            if status.pid in listed and status.incarnation not in self._named:
                number = self._named[status.incarnation] = next(self._ids)
                self._emit(describe(status, number))
