"""The loop that traces one container or process tree, for `attach` and the monitor alike."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from kubectl_gpudebug.agent.discovery import ProcessStatus, command_of
from kubectl_gpudebug.agent.host.sampler import HostSampler
from kubectl_gpudebug.agent.probe_loader import LoadedProbes, trace_start
from kubectl_gpudebug.agent.tracer import Tracer
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.totals import Interval

_log = logging.getLogger(__name__)


class TraceLoop(ABC):
    """A subclass sets the pace, finds the processes, and decides how the trace ends."""

    def __init__(self, probes: LoadedProbes | None, host: HostSampler | None, emit: Callable[[Record], None]) -> None:
        self._probes, self._host, self._emit = probes, host, emit
        self._tracer = Tracer(probes, emit) if probes else None
        self._processes: list[ProcessStatus] = []
        self._interval_start_ns = 0

    @abstractmethod
    def _await_tick(self) -> bool:
        """False when the trace is over."""

    @abstractmethod
    def _scan_if_due(self, now_ns: int) -> list[ProcessStatus] | None: ...

    @abstractmethod
    def _drain(self, tracer: Tracer) -> None:
        """Empties the ring buffers."""

    @abstractmethod
    def _interval_due(self, now_ns: int) -> bool: ...

    @abstractmethod
    def _emit_interval(self, interval: Interval) -> None:
        """Adds what the agent itself has spent."""

    def _take_pod_cpu_ns(self) -> int:
        """What the agent has spent of the target's CPU quota since the last call."""
        return 0

    def _attach(self, processes: list[ProcessStatus]) -> None:
        self._interval_start_ns = time.monotonic_ns()
        self._follow(processes)

    def _loop(self) -> None:
        if self._host:
            self._host.start(self._processes, self._active, time.monotonic_ns())
        self._emit(trace_start(self._probes, self._interval_start_ns, self._processes))
        while self._await_tick():
            now_ns = time.monotonic_ns()
            if (processes := self._scan_if_due(now_ns)) is not None:
                self._follow(processes)
            elif self._tracer:
                self._tracer.steer()
            if self._tracer:
                self._drain(self._tracer)
            if self._interval_due(now_ns):
                self._close_interval(time.monotonic_ns())

    def _follow(self, processes: list[ProcessStatus]) -> None:
        if _log.isEnabledFor(logging.DEBUG):
            _log_changes(self._processes, processes)
        self._processes = processes
        if self._tracer:
            self._tracer.follow(processes)

    def _close_interval(self, end_ns: int) -> None:
        start_ns, self._interval_start_ns = self._interval_start_ns, end_ns
        interval = self._tracer.collect(start_ns, end_ns) if self._tracer else Interval(start_ns, end_ns)
        if self._host:
            now_ns, cpu_ns = time.monotonic_ns(), self._take_pod_cpu_ns()
            for record in self._host.sample(self._processes, self._active, interval, now_ns, cpu_ns):
                self._emit(record)
        self._emit_interval(interval)

    @property
    def _active(self) -> dict[int, ProcessStatus]:
        return self._tracer.active if self._tracer else {}


def _log_changes(before: list[ProcessStatus], now: list[ProcessStatus]) -> None:
    old, new = ({process.incarnation: process for process in each} for each in (before, now))
    for key in sorted(old.keys() - new.keys()):
        _log.debug("process %d is gone", old[key].own_pid)
    for key in sorted(new.keys() - old.keys()):
        _log.debug("process %d found: %s", new[key].own_pid, command_of(new[key].pid))
