"""The time split of a live trace, estimated: which process feeds which GPU, and how each GPU's idle time divides."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.gpus import Gpus
from kubectl_gpudebug.analysis.aggregate.processes import Processes, Readings, TracedProcess
from kubectl_gpudebug.analysis.aggregate.read_time import LEAST_READ_SHARE
from kubectl_gpudebug.analysis.breakdown.call_sample import EventSample
from kubectl_gpudebug.analysis.breakdown.kernel_lengths import Family, family_of
from kubectl_gpudebug.analysis.breakdown.process_estimate import Model, pace_of, split
from kubectl_gpudebug.analysis.model.time_split import Breakdown, ProcessPace, TimeSplit
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import KernelName

ACTIVE_PCT = 1.0
_ALIKE_PCT = 10.0
_UNKNOWN_PCT = math.inf
_REFIT_GROWTH = 1.25
_MAX_KERNELS = 16_384


class Estimator:
    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._sample = EventSample()
        self._families: dict[tuple[int, int], Family] = {}
        self._models: dict[int, tuple[Model, Readings]] = {}  # each with the readings up to when it was made
        self._duration_ns = 0
        self._refit_at_ns = 0.0

    def add_calls(self, batch: EventBatch) -> None:
        self._sample.add(batch)

    def add_name(self, record: KernelName) -> None:
        self._families.pop((record.process, record.handle), None)
        if len(self._families) < _MAX_KERNELS and (family := family_of(record)):
            self._families[record.process, record.handle] = family

    def add_interval(self, interval: Interval, apis: Sequence[Api]) -> None:
        """After the registry has been given it."""
        self._sample.callers = sum(bool(totals.calls) for totals in interval.processes)
        self._duration_ns += interval.length_ns
        # The records alone decide when the model is renewed, so that a replay gives the figures of the live view.
        if self._duration_ns >= self._refit_at_ns:
            self._refit_at_ns = self._duration_ns * _REFIT_GROWTH
            runs, families = self._sample.runs(), dict(self._families)
            self._models = {
                id: (Model(id, apis, runs, families, process.time.shares()), process.readings[1])
                for id, process in self._processes.listed.items()
                if process.time.traced_ns and process.readings
            }

    def breakdown(self, gpus: Gpus) -> Breakdown:
        busy = {uuid: total / count for uuid, (total, count) in gpus.readings().items()}
        coverages = {uuid: gpu.gaps.coverage_pct for uuid, gpu in gpus.by_uuid.items()}
        partly_read = {uuid: pct / 100 for uuid, pct in coverages.items() if pct is not None and pct < 100}
        # A GPU that gives no utilisation is still fed, and may be the least busy.
        busy = {uuid: busy.get(uuid, _UNKNOWN_PCT) for uuid in gpus.by_uuid} if busy else {}
        traced = {id: process for id, process in self._processes.listed.items() if process.time.traced_ns}
        held = {id: gpus.used_by(process.nvml_pid)[0] for id, process in traced.items()}
        callers = {id: process for id, process in traced.items() if process.time.calls}
        fed = _fed_gpus(held, set(callers), busy)
        paces = {}
        for id, process in traced.items():
            own = _surely_fed(fed[id], busy, held[id], len(callers))
            read = all(process.read_time.is_typical(uuid) for uuid in fed[id] if uuid in partly_read)
            paces[id] = replace(self._pace(id, own if read else None), gpu_uuid=own)
        times = {}
        for uuid, busy_pct in busy.items():
            feeders = [id for id in traced if uuid in fed[id]]
            if feeders:
                id = max(feeders, key=lambda id: traced[id].time.calls)
                paces[id] = replace(paces[id], main_feeder=True)
                read = busy_pct != _UNKNOWN_PCT and partly_read.get(uuid, 1) >= LEAST_READ_SHARE
                times[uuid] = self._gpu_time(busy_pct, traced[id], paces[id]) if read else TimeSplit()
        if callers and not busy:
            id = max(callers, key=lambda id: callers[id].time.calls)
            paces[id] = replace(paces[id], main_feeder=True)
        in_use = {uuid for id in callers for uuid in fed[id]}
        active = [uuid for uuid in times if uuid in in_use] or list(times)
        unread = (uuid for uuid in active if uuid in partly_read or busy[uuid] == _UNKNOWN_PCT)
        known = active and all(times[uuid].gpu_busy_pct is not None for uuid in unread)
        return Breakdown(times[min(active, key=busy.__getitem__)] if known else TimeSplit(), times, paces)

    def steps_per_s(self, id: int) -> float | None:
        time, (model, _) = self._processes.listed[id].time, self._models.get(id, (None, {}))
        return time.calls_per_s(time.calls / model.calls_per_step) if model and model.calls_per_step else None

    def _pace(self, id: int, uuid: str | None) -> ProcessPace:
        process = self._processes.listed[id]
        first, last = process.readings or ({}, {})
        model, modelled = self._models.get(id, (None, {}))

        def busy_pct(until: Readings) -> float | None:
            if uuid is None or uuid not in until:
                return None
            (total, count), (total_before, count_before) = until[uuid], first.get(uuid, (0.0, 0))
            return (total - total_before) / (count - count_before) if count > count_before else None

        return pace_of(process.time, model, busy_pct(last), busy_pct(modelled))

    def _gpu_time(self, busy_pct: float, feeder: TracedProcess, pace: ProcessPace) -> TimeSplit:
        """Idle time divides as it does for the process that makes most calls. While that is absent, it is a stall."""
        time = pace.time
        if time.gpu_busy_pct is None or time.between_calls_pct is None:
            return TimeSplit()
        present = min(1.0, feeder.tally.time.present_ns / max(1, self._duration_ns))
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
    if fed and (held or callers <= 1 or len(fed) == 1 or busy[fed[-1]] - busy[fed[0]] <= _ALIKE_PCT):
        return fed[0]
    return None
