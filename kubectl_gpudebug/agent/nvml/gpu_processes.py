"""Names the target's processes that hold a GPU, when no probes are there to find them."""

import itertools
import time
from collections.abc import Callable, Container, Sequence

from kubectl_gpudebug.agent.discovery import ProcessStatus, describe
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.trace import ProcessExit


class GpuProcesses:
    def __init__(self, emit: Callable[[Record], None], listed: Container[int]) -> None:
        """`listed` are the PIDs that NVML lists."""
        self._emit, self._listed = emit, listed
        self._named: dict[tuple[int, ...], int] = {}
        self._ids = itertools.count(1)

    def follow(self, processes: Sequence[ProcessStatus]) -> None:
        now_ns = time.monotonic_ns()
        for gone in self._named.keys() - {status.incarnation for status in processes}:
            self._emit(ProcessExit(self._named.pop(gone), now_ns))
        for status in processes:
            if status.pid in self._listed and status.incarnation not in self._named:
                number = self._named[status.incarnation] = next(self._ids)
                self._emit(describe(status, number))
