"""Turns one container's records into samples."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from typing import get_args

from kubectl_gpudebug.analysis.diagnosis import all_rules
from kubectl_gpudebug.analysis.live.monitor_watch import MonitorWatch
from kubectl_gpudebug.analysis.live.watch import CurrentVerdict
from kubectl_gpudebug.analysis.model.finding import Severity
from kubectl_gpudebug.analysis.model.summary import Verdict
from kubectl_gpudebug.analysis.summarize import MAX_BLIND_SPOTS
from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.exporter.calls import ObservedCalls
from kubectl_gpudebug.monitor.exporter.estimates import Estimates
from kubectl_gpudebug.monitor.exporter.gpus import Devices
from kubectl_gpudebug.monitor.exporter.samples import Sample, known, label
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid
from kubectl_gpudebug.records.stacks import StackSamples
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import BlindSpot, Process, ProcessExit, Target, TraceStart

STALE_S = 30
MAX_LISTED_PROCESSES = 16
_MAX_PROCESSES = 4096
_MAX_BLIND_SPOT_KINDS = 32
_LONGEST_NAME = 253  # that Kubernetes allows


class Sink:
    """Any thread may add to it."""

    def __init__(self, target: Target, clock: Callable[[], float], on_close: Callable[["Sink"], None]) -> None:
        self.labels = tuple(label(name, _LONGEST_NAME) for name in (target.namespace, target.pod, target.container))
        self._identity = (label(target.node, _LONGEST_NAME), label(target.uid))
        self._clock, self._on_close = clock, on_close
        self._lock = threading.Lock()
        self._watch = MonitorWatch()
        self._watch.add(target)
        self._calls, self._estimates, self._devices = ObservedCalls(), Estimates(), Devices()
        self._start: TraceStart | None = None
        self._processes: dict[int, Process] = {}
        self._blind_spots: set[str] = set()
        self._samples_returns = False  # then calls with no return code are no sign that none will come
        self._updated_s: float | None = None

    def add(self, record: Record) -> None:
        if isinstance(record, EventBatch | StackSamples):
            return
        with self._lock:
            self._watch.add(record)
            self._count(record)

    def close(self) -> None:
        self._on_close(self)

    def gpu_uuids(self) -> tuple[str, ...]:
        with self._lock:
            return self._devices.uuids

    def samples(self, gpu_users: Counter[str]) -> list[Sample]:
        """The most useful come first, since a crowded node cuts the list short."""
        with self._lock:
            samples = list(self._samples(gpu_users))
        return [sample._replace(labels=self.labels + sample.labels) for sample in samples]

    def _count(self, record: Record) -> None:
        match record:
            case Interval():
                self._updated_s = now_s = self._clock()
                self._devices.advance(record.length_ns)
                if self._start and self._start.attach_method != "none":
                    for totals in record.processes:
                        self._calls.add(totals, self._start.apis, now_s)
                    self._estimates.add(record, self._watch.fold.processes.uses_cuda, self._start.apis, now_s)
            case Gpu() | GpuSample() | Xid():
                self._devices.add(record, self._clock())
            case TraceStart() if self._start is None:
                self._start = record
            case Process() if len(self._processes) < _MAX_PROCESSES:
                self._processes[record.id] = record
            case ProcessExit():
                self._processes.pop(record.process, None)
            case BlindSpot() if not record.text:
                self._blind_spots.discard(record.key)
            case BlindSpot() if len(self._blind_spots) < MAX_BLIND_SPOTS:
                self._blind_spots.add(record.key)
                self._samples_returns |= record.key == "sampled-returns"

    def _samples(self, gpu_users: Counter[str]) -> Iterator[Sample]:
        now_s = self._clock()
        denied = self._calls.entry_only and not self._samples_returns
        errors_known = bool(self._start and self._start.return_probes) and not denied
        yield Sample(metrics.CONTAINER_INFO, self._identity, 1)
        if self._updated_s is not None:
            yield Sample(metrics.AGE, (), now_s - self._updated_s)
            if now_s - self._updated_s < STALE_S:
                yield from _diagnosis(self._watch.current)
                yield from self._estimates.gauges(errors_known=errors_known)
        if self._start and self._start.attach_method == "none":
            yield Sample(metrics.COVERAGE, (), 0)
        elif self._start:
            yield Sample(metrics.PROCESSES, (), len(self._processes))
        yield from self._devices.xids.samples()
        yield from self._calls.errors.samples()
        yield from self._estimates.counters(errors_known=errors_known)
        kinds = {label(key) for key in self._blind_spots} | ({"nvml-silent"} if self._devices.any_silent else set())
        yield from (Sample(metrics.BLIND_SPOT, (kind,), 1) for kind in sorted(kinds)[:_MAX_BLIND_SPOT_KINDS])
        yield from self._devices.samples(now_s - STALE_S)
        yield from self._devices.sharing(gpu_users, self._watch.gpus)
        yield from self._calls.samples()
        listed = {each.pid: each for each in self._callers_first()[:MAX_LISTED_PROCESSES]}.values()
        yield from (Sample(metrics.PROCESS_INFO, (str(each.pid), _program(each)), 1) for each in listed)
        yield from self._devices.held({each.agent_pid or each.pid: str(each.pid) for each in listed}, now_s - STALE_S)

    def _callers_first(self) -> list[Process]:
        callers = {id for id, traced in self._watch.fold.processes.listed.items() if traced.group == "callers"}
        return sorted(self._processes.values(), key=lambda process: process.id not in callers)


def _diagnosis(current: CurrentVerdict) -> Iterator[Sample]:
    yield from (Sample(metrics.VERDICT, (verdict,), verdict == current.verdict) for verdict in get_args(Verdict))
    gravest: dict[str, Severity] = {}
    for finding in current.findings:
        gravest.setdefault(finding.id, finding.severity)
    for rank, (id, severity) in enumerate(gravest.items(), start=1):
        yield Sample(metrics.FINDING, (id, severity, all_rules()[id].category), 1)
        yield Sample(metrics.FINDING_RANK, (id,), rank)
    yield from known(metrics.TIME, ("gpu_busy",), current.time.gpu_busy_pct, per_unit=100)
    yield from known(metrics.TIME, ("host_stall",), current.time.host_stall_pct, per_unit=100)
    yield from known(metrics.TIME, ("between_calls",), current.time.between_calls_pct, per_unit=100)


def _program(process: Process) -> str:
    """Without its arguments, which may hold secrets: anyone who can reach the port can read the metrics."""
    return label(process.command.partition(" ")[0].rpartition("/")[2], longest=32)
