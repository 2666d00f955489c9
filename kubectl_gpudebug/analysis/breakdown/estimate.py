"""Where wall time went: which process feeds which GPU, and how each GPU's idle time divides."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubectl_gpudebug.analysis.breakdown.call_sample import EventSample
from kubectl_gpudebug.analysis.breakdown.host_time import HostTime
from kubectl_gpudebug.analysis.breakdown.kernel_lengths import Family, family_of
from kubectl_gpudebug.analysis.breakdown.process_estimate import Model, pace_of, split
from kubectl_gpudebug.analysis.model.time_split import ProcessPace, TimeSplit
from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import KernelName, TraceStart

ACTIVE_PCT = 1.0
_ALIKE_PCT = 10.0
_REFIT_GROWTH = 1.25
_MAX_FOLLOWED = 256  # processes, and GPUs
_MAX_KERNELS = 16_384

Readings = Mapping[str, tuple[float, int]]  # for each GPU, the sum and the number of its utilisation readings so far


@dataclass
class _Process:
    first: Readings
    last: Readings
    host: HostTime = field(default_factory=HostTime)
    model: Model | None = None
    modelled: Readings = field(default_factory=dict)


class Pace:
    def __init__(self) -> None:
        self._start: TraceStart | None = None
        self._sample = EventSample()
        self._processes: dict[int, _Process] = {}
        self._families: dict[tuple[int, int], Family] = {}
        self._readings: dict[str, tuple[float, int]] = {}
        self._before_interval: Readings = {}
        self._duration_ns = 0
        self._refit_at_ns = 0.0

    def add(self, record: TraceStart | EventBatch | Interval | GpuSample | KernelName) -> None:
        match record:
            case EventBatch():
                self._sample.add(record)
            case TraceStart():
                self._start = record
            case KernelName():
                self._families.pop((record.process, record.handle), None)
                if len(self._families) < _MAX_KERNELS and (family := family_of(record)):
                    self._families[record.process, record.handle] = family
            case Interval() if self._start:
                self._add_interval(record, self._start)
            case GpuSample(utilization_pct=float() | int() as busy_pct) if 0 <= busy_pct <= 100:
                if record.uuid in self._readings or len(self._readings) < _MAX_FOLLOWED:
                    total, count = self._readings.get(record.uuid, (0.0, 0))
                    self._readings[record.uuid] = total + busy_pct, count + 1

    def estimate(
        self, gpus_by_process: dict[int, Sequence[str] | None]
    ) -> tuple[TimeSplit, dict[str, TimeSplit], dict[int, ProcessPace]]:
        """For the least busy active GPU, for each GPU and for each process."""
        busy = {uuid: total / count for uuid, (total, count) in self._readings.items()}
        traced = {id: p for id, p in self._processes.items() if id in gpus_by_process and p.host.traced_ns}
        callers = {id: process for id, process in traced.items() if process.host.calls}
        fed = _fed_gpus({id: gpus_by_process[id] for id in traced}, set(callers), busy)
        paces = {
            id: _pace(process, _surely_fed(fed[id], busy, gpus_by_process[id], len(callers)))
            for id, process in traced.items()
        }

        times = {}
        for uuid, busy_pct in busy.items():
            feeders = [id for id in traced if uuid in fed[id]]
            if feeders:
                id = max(feeders, key=lambda id: traced[id].host.calls)
                paces[id] = replace(paces[id], main_feeder=True)
                times[uuid] = self._gpu_time(busy_pct, traced[id], paces[id])
        if callers and not busy:
            id = max(callers, key=lambda id: callers[id].host.calls)
            paces[id] = replace(paces[id], main_feeder=True)
        in_use = {uuid for id in callers for uuid in fed[id]}
        active = [uuid for uuid in times if uuid in in_use] or list(times)
        return times[min(active, key=busy.__getitem__)] if active else TimeSplit(), times, paces

    def _add_interval(self, interval: Interval, start: TraceStart) -> None:
        now = dict(self._readings)
        for totals in interval.processes:
            if totals.process in self._processes or len(self._processes) < _MAX_FOLLOWED:
                process = self._processes.setdefault(totals.process, _Process(self._before_interval, now))
                process.host.add(totals, start.apis)
                process.last = now
        self._before_interval = now
        self._sample.callers = sum(bool(totals.calls) for totals in interval.processes)
        self._duration_ns += max(0, interval.end_ns - interval.start_ns)
        # The records alone decide when the model is renewed, so that a replay gives the figures of the live view.
        if self._duration_ns >= self._refit_at_ns:
            self._refit_at_ns = self._duration_ns * _REFIT_GROWTH
            runs, families = self._sample.runs(), dict(self._families)
            for id, process in self._processes.items():
                if process.host.traced_ns:
                    process.model = Model(id, start.apis, runs, families, process.host.shares())
                    process.modelled = process.last

    def _gpu_time(self, busy_pct: float, feeder: _Process, pace: ProcessPace) -> TimeSplit:
        """Idle time divides as it does for the process that makes most calls. While that is absent, it is a stall."""
        time = pace.time
        if time.gpu_busy_pct is None or time.between_calls_pct is None:
            return TimeSplit()
        present = min(1.0, feeder.host.present_ns / max(1, self._duration_ns))
        idle_pct = min(100 - busy_pct, 100 * present) if present > 0.9 else (100 - time.gpu_busy_pct) * present
        return split(busy_pct, idle_pct * time.between_calls_pct / max(0.1, 100 - time.gpu_busy_pct))


def _fed_gpus(
    held: Mapping[int, Sequence[str] | None], callers: set[int], busy: Mapping[str, float]
) -> dict[int, list[str]]:
    """The GPUs that each process may be working on, least busy first. Ranks often hold a context on GPU 0 as well."""
    holders = Counter(uuid for id in callers for uuid in held[id] or ())
    fed = {}
    for id, uuids in held.items():
        known = [uuid for uuid in uuids or busy if uuid in busy]
        fewest = min((holders[uuid] for uuid in known), default=0)
        own = [uuid for uuid in known if holders[uuid] == fewest]
        fed[id] = sorted([uuid for uuid in own if busy[uuid] >= ACTIVE_PCT] or own, key=busy.__getitem__)
    return fed


def _surely_fed(fed: list[str], busy: Mapping[str, float], held: Sequence[str] | None, callers: int) -> str | None:
    """Older drivers do not say which process has which GPU. That matters only if there are several, and they differ."""
    if fed and (held or callers <= 1 or busy[fed[-1]] - busy[fed[0]] <= _ALIKE_PCT):
        return fed[0]
    return None


def _pace(process: _Process, uuid: str | None) -> ProcessPace:
    def busy_pct(until: Readings) -> float | None:
        if uuid is None or uuid not in until:
            return None
        (total, count), (total_before, count_before) = until[uuid], process.first.get(uuid, (0.0, 0))
        return (total - total_before) / (count - count_before) if count > count_before else None

    return pace_of(process.host, process.model, busy_pct(process.last), busy_pct(process.modelled))
