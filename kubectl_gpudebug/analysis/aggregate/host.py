"""Host samples and origins, added up in bounded memory."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TypeVar

from msgspec.structs import replace

from kubectl_gpudebug.analysis.model.host import BUSY_CORES, HostSummary, ProcessHost, ThreadState
from kubectl_gpudebug.analysis.model.readings import plausible
from kubectl_gpudebug.records.host import HostSample, Origin, ProcessLoad, ThreadLoad

_Key = TypeVar("_Key")

_MAX_THREADS = 32
_MAX_NAMES = 32
_MAX_LISTED = 32
_MAX_TEXT = 300
_LISTED_THREADS = 8
_LISTED_PROGRAMS = 5
_COMMAND_PROCESSES = 2  # a shell and its command, which a job may run now and then
_STATES = {"R": "running", "D": "disk", "T": "stopped", "t": "stopped"}


class _Rates:
    """Counters, each over the time in which it was known."""

    def __init__(self) -> None:
        self._totals: Counter[str] = Counter()
        self._known_ns: Counter[str] = Counter()

    def add(self, duration_ns: int, **counters: int | None) -> None:
        for name, value in counters.items():
            if value is not None:
                self._totals[name] += max(0, value)
                self._known_ns[name] += duration_ns

    def cores(self, name: str) -> float | None:
        return round(self._totals[name] / self._known_ns[name], 3) if self._known_ns[name] else None

    def per_s(self, name: str) -> float | None:
        return round(self._totals[name] * 1e9 / self._known_ns[name], 1) if self._known_ns[name] else None

    def share_pct(self, part: str, whole: str) -> float | None:
        return _percent(self._totals[part], self._totals[whole])


@dataclass(slots=True)
class _Thread:
    name: str = ""
    cpu_ns: int = 0
    run_queue_ns: int | None = None
    seen: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # by state and wait channel

    def add(self, load: ThreadLoad) -> None:
        self.name = load.name[:_MAX_TEXT]
        self.cpu_ns += max(0, load.cpu_ns)
        if load.run_queue_ns is not None:
            self.run_queue_ns = (self.run_queue_ns or 0) + max(0, load.run_queue_ns)
        self.seen[_STATES.get(load.state, "sleeping"), load.wait_channel and load.wait_channel[:_MAX_TEXT]] += 1
        _trim(self.seen)

    def summary(self, tid: int, duration_ns: int) -> ThreadState:
        states: Counter[str] = Counter()
        for (state, _), count in self.seen.items():
            states[state] += count
        usual = states.most_common(1)[0][0]
        return ThreadState(
            tid=tid,
            name=self.name,
            cpu_pct=_percent(self.cpu_ns, duration_ns) or 0.0,
            run_queue_pct=None if self.run_queue_ns is None else _percent(self.run_queue_ns, duration_ns),
            usual_state=usual,
            usual_wait_channel=next(channel for (state, channel), _ in self.seen.most_common() if state == usual),
        )


class ProcessLoads:
    def __init__(self) -> None:
        self._origin: Origin | None = None
        self._rates = _Rates()
        self._duration_ns = 0
        self._thread_count: int | None = None
        self._workers_ns: Counter[int] = Counter()  # for how long there were so many, if any
        self._threads: dict[int, _Thread] = {}

    def set_origin(self, origin: Origin) -> None:
        self._origin = _bounded(origin)

    def add(self, load: ProcessLoad, duration_ns: int) -> None:
        self._duration_ns += duration_ns
        self._thread_count = load.thread_count
        if load.workers > 0:
            self._workers_ns[load.workers] += duration_ns
            _trim(self._workers_ns)
        self._rates.add(duration_ns, cpu=load.cpu_ns, workers=load.workers_cpu_ns)
        for thread in load.threads[:_MAX_THREADS]:
            # The thread that was listed longest ago makes room.
            self._threads[thread.tid] = self._threads.pop(thread.tid, _Thread())
            self._threads[thread.tid].add(thread)
            if len(self._threads) > _MAX_THREADS:
                del self._threads[next(iter(self._threads))]

    def summary(self) -> ProcessHost:
        usual = sorted(self._threads.items(), key=lambda each: (-each[1].seen.total(), -each[1].cpu_ns, each[0]))
        threads = (thread.summary(tid, self._duration_ns) for tid, thread in usual[:_LISTED_THREADS])
        return ProcessHost(
            cpu_used_cores=self._rates.cores("cpu"),
            thread_count=self._thread_count,
            threads=tuple(sorted(threads, key=lambda thread: -thread.cpu_pct)),
            workers=self._usual_workers() if self._duration_ns else None,
            workers_cpu_cores=self._rates.cores("workers"),
            origin=self._origin,
        )

    def _usual_workers(self) -> int:
        """The median while there are any, since a loader forks them anew for each epoch."""
        there_ns, counts = self._workers_ns.total(), sorted(self._workers_ns)
        sums_ns = accumulate(self._workers_ns[count] for count in counts)
        usual = next((count for count, sum_ns in zip(counts, sums_ns, strict=True) if 2 * sum_ns >= there_ns), 0)
        passing = 2 * there_ns < self._duration_ns and (self._rates.cores("workers") or 0) < BUSY_CORES
        return 0 if passing and usual <= _COMMAND_PROCESSES else usual


class ContainerLoad:
    def __init__(self) -> None:
        self._last: HostSample | None = None
        self._duration_ns = 0
        self._rates = _Rates()
        self._programs_ns: Counter[str] = Counter()

    def summary(self) -> HostSummary | None:
        if (last := self._last) is None:
            return None
        rates = self._rates
        programs = ((name, ns / self._duration_ns) for name, ns in self._programs_ns.most_common(_LISTED_PROGRAMS))
        return HostSummary(
            cpu_limit_cores=plausible(last.cpu_limit_cores, limit=1e6) or None,
            cpus=last.cpus,
            cpu_used_cores=rates.cores("cpu"),
            throttled_pct=rates.share_pct("throttled_periods", "periods"),
            throttled_before_pct=_rounded(plausible(last.throttled_before_pct, limit=100)),
            throttled_cores=rates.cores("throttled"),
            tracer_cpu_cores=rates.cores("tracer"),
            run_queue_cores=rates.cores("run_queue"),
            thread_count=last.thread_count,
            disk_read_bytes_per_s=rates.per_s("disk_read"),
            disk_written_bytes_per_s=rates.per_s("disk_written"),
            network_received_bytes_per_s=rates.per_s("received"),
            network_sent_bytes_per_s=rates.per_s("sent"),
            host_network=last.host_network,
            shm_used_bytes=last.shm_used_bytes,
            shm_total_bytes=last.shm_total_bytes,
            busy_programs=tuple((name, round(cores, 2)) for name, cores in programs if cores >= BUSY_CORES),
        )

    def add(self, sample: HostSample) -> None:
        duration_ns = sample.end_ns - sample.start_ns
        self._last = sample
        self._duration_ns += duration_ns
        self._rates.add(
            duration_ns,
            cpu=sample.cpu_ns,
            periods=sample.periods,
            throttled_periods=sample.throttled_periods,
            throttled=sample.throttled_ns,
            tracer=sample.tracer_cpu_ns,
            run_queue=sample.run_queue_ns,
            disk_read=sample.disk_read_bytes,
            disk_written=sample.disk_written_bytes,
            received=sample.network_received_bytes,
            sent=sample.network_sent_bytes,
        )
        for program in sample.programs[:_MAX_NAMES]:
            self._programs_ns[program.name[:_MAX_TEXT]] += max(0, program.cpu_ns)
        _trim(self._programs_ns)


def _percent(part: int, whole: int) -> float | None:
    return round(min(100.0, 100 * part / whole), 1) if whole else None


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 1)


def _trim(counts: Counter[_Key]) -> None:
    if len(counts) > _MAX_NAMES:
        for key, _ in counts.most_common()[_MAX_NAMES // 2 :]:
            del counts[key]


def _bounded(origin: Origin) -> Origin:
    return replace(
        origin,
        executable=origin.executable and origin.executable[:_MAX_TEXT],
        sha256=origin.sha256 and origin.sha256[:64],
        parents=tuple(parent[:_MAX_TEXT] for parent in origin.parents[:_MAX_LISTED]),
        age_s=plausible(origin.age_s),
        connections=origin.connections
        and tuple(replace(each, address=each.address[:_MAX_TEXT]) for each in origin.connections[:_MAX_LISTED]),
        listening_ports=origin.listening_ports and origin.listening_ports[:_MAX_LISTED],
        transports=tuple(name[:_MAX_TEXT] for name in origin.transports[:_MAX_LISTED]),
        numerical_libraries=tuple(name[:_MAX_TEXT] for name in origin.numerical_libraries[:_MAX_LISTED]),
    )
