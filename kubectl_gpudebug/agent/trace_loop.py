"""The loop that traces one container or process tree, for `attach` and the monitor alike."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from kubectl_gpudebug.agent.discovery import ProcessStatus
from kubectl_gpudebug.agent.host.sampler import HostSampler
from kubectl_gpudebug.agent.probe_loader import LoadedProbes, trace_start
from kubectl_gpudebug.agent.survey.surveyor import Survey
from kubectl_gpudebug.agent.tracer import Tracer
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.totals import Interval

_LONGEST_FIRST_ATTACH_S = 10.0  # after that the trace begins, and what is still missing is untraced time


class TraceLoop(ABC):
    """A subclass sets the pace, finds the processes, and decides how the trace ends."""

    def __init__(
        self,
        probes: LoadedProbes | None,
        host: HostSampler | None,
        emit: Callable[[Record], None],
        *,
        return_probes: bool = True,
    ) -> None:
        self._probes, self._host, self._emit = probes, host, emit
        self._tracer = Tracer(probes, emit, return_probes=return_probes) if probes else None
        self._processes: list[ProcessStatus] = []
        self._interval_start_ns = 0

    @abstractmethod
    def _await_tick(self) -> bool:
        """False when the trace is over."""

    @abstractmethod
    def _new_survey(self, now_ns: int) -> Survey | None: ...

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

    def _agent_share(self) -> float:
        """What the agent's own CPU use costs the target, as a share of its time."""
        return 0.0

    def _attach(self, survey: Survey) -> None:
        self._interval_start_ns = time.monotonic_ns()
        self._follow(survey)
        if self._tracer:
            give_up_at_s = time.monotonic() + _LONGEST_FIRST_ATTACH_S
            self._tracer.steer()
            while self._tracer.attaching and time.monotonic() < give_up_at_s:
                time.sleep(0.01)
            self._tracer.steer()
            self._tracer.begin()

    def _loop(self) -> None:
        if self._host:
            self._host.start(self._processes, self._active, time.monotonic_ns())
        return_probes = bool(self._tracer and self._tracer.has_return_probes(self._processes))
        self._emit(trace_start(self._probes, self._interval_start_ns, return_probes=return_probes))
        while self._await_tick():
            now_ns = time.monotonic_ns()
            if survey := self._new_survey(now_ns):
                self._follow(survey)
            if self._tracer:
                self._tracer.steer(self._agent_share())
                self._drain(self._tracer)
            if self._interval_due(now_ns):
                self._close_interval(time.monotonic_ns())

    def _follow(self, survey: Survey) -> None:
        self._processes = survey.processes
        if self._tracer:
            self._tracer.follow(survey)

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
        return self._tracer.processes if self._tracer else {}
