"""A span of the trace, with what happened in it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from kubectl_gpudebug.analysis.model.limits import MAX_GPUS
from kubectl_gpudebug.analysis.model.readings import Mean, plausible
from kubectl_gpudebug.records.apis import Operation
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.totals import Direction


@dataclass(slots=True)
class GpuSpan:
    utilization_pct: Mean = field(default_factory=Mean)
    memory_used_bytes: Mean = field(default_factory=Mean)
    sm_clock_mhz: Mean = field(default_factory=Mean)
    samples: int = 0  # that say whether the clock is held back
    throttled_samples: Counter[str] = field(default_factory=Counter)  # by reason

    def add(self, sample: GpuSample) -> None:
        self.utilization_pct.add(plausible(sample.utilization_pct, limit=100))
        self.memory_used_bytes.add(plausible(sample.memory_used_bytes))
        self.sm_clock_mhz.add(plausible(sample.sm_clock_mhz))
        self.samples += sample.throttle_reasons is not None
        self._count_reasons(Counter(set(sample.throttle_reasons or ())))

    def merge(self, other: "GpuSpan") -> None:
        self.utilization_pct.merge(other.utilization_pct)
        self.memory_used_bytes.merge(other.memory_used_bytes)
        self.sm_clock_mhz.merge(other.sm_clock_mhz)
        self.samples += other.samples
        self._count_reasons(other.throttled_samples)

    def _count_reasons(self, reasons: Counter[str]) -> None:
        self.throttled_samples = Counter(dict((self.throttled_samples + reasons).most_common(16)))


@dataclass(slots=True)
class Span:
    """Counts are as observed, over all processes. Divide by `coverage` for an estimate."""

    duration_ns: int = 0
    traced_ns: int = 0  # this and the next are sums over the processes that use CUDA
    present_ns: int = 0
    unseen_calls: int | None = None  # the agent's estimate
    gap_ns: int = 0
    calls: Counter[Operation] = field(default_factory=Counter)
    errors: int = 0
    copied_bytes: Counter[Direction] = field(default_factory=Counter)
    allocated_bytes: int = 0
    # Of: disk_read, disk_written, network_received, network_sent. What is unknown is absent.
    host_bytes: Counter[str] = field(default_factory=Counter)
    gpus: dict[str, GpuSpan] = field(default_factory=dict)

    @property
    def coverage(self) -> float:
        """The share of the calls that was seen, by the agent's estimate or else by the time that was traced."""
        if self.unseen_calls is not None and (seen := self.calls.total()):
            return seen / (seen + self.unseen_calls)
        return self.traced_ns / self.present_ns if self.present_ns else 0.0

    @property
    def traced_s(self) -> float:
        """What to divide a count by for a rate."""
        return self.duration_ns * self.coverage / 1e9

    @property
    def launches(self) -> int:
        """Of kernels and graphs."""
        return self.calls["launch"] + self.calls["graph"]

    def add_unseen(self, calls: int | None) -> None:
        if calls is not None:
            self.unseen_calls = (self.unseen_calls or 0) + calls

    def merge(self, other: "Span") -> None:
        self.add_unseen(other.unseen_calls)
        self.duration_ns += other.duration_ns
        self.traced_ns += other.traced_ns
        self.present_ns += other.present_ns
        self.gap_ns += other.gap_ns
        self.calls.update(other.calls)
        self.errors += other.errors
        self.copied_bytes.update(other.copied_bytes)
        self.allocated_bytes += other.allocated_bytes
        self.host_bytes.update(other.host_bytes)
        for uuid, gpu in other.gpus.items():
            if uuid in self.gpus or len(self.gpus) < MAX_GPUS:
                self.gpus.setdefault(uuid, GpuSpan()).merge(gpu)


def length_s(spans: Iterable[Span]) -> float:
    return sum(span.duration_ns for span in spans) / 1e9
