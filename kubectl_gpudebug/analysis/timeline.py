"""The trace over time, in a bounded number of spans that grow longer as it goes on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kubectl_gpudebug.analysis.gpus import MAX_GPUS
from kubectl_gpudebug.analysis.readings import Mean, plausible
from kubectl_gpudebug.analysis.tally import api_at
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.host import HostSample
from kubectl_gpudebug.records.totals import Direction, Interval
from kubectl_gpudebug.records.trace import Api, Operation

MAX_SPANS = 512


@dataclass(slots=True)
class GpuSpan:
    utilization_pct: Mean = field(default_factory=Mean)
    memory_used_bytes: Mean = field(default_factory=Mean)
    sm_clock_mhz: Mean = field(default_factory=Mean)
    samples: int = 0
    throttled_samples: Counter[str] = field(default_factory=Counter)  # by reason

    def add(self, sample: GpuSample) -> None:
        self.utilization_pct.add(plausible(sample.utilization_pct, limit=100))
        self.memory_used_bytes.add(plausible(sample.memory_used_bytes))
        self.sm_clock_mhz.add(plausible(sample.sm_clock_mhz))
        self.samples += 1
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
    traced_ns: int = 0  # this and the next are sums over the processes
    present_ns: int = 0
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
        return self.traced_ns / self.present_ns if self.present_ns else 0.0

    @property
    def traced_s(self) -> float:
        return self.duration_ns * self.coverage / 1e9

    @property
    def launches(self) -> int:
        """Of kernels and graphs."""
        return self.calls["launch"] + self.calls["graph"]

    def merge(self, other: "Span") -> None:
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


class Timeline:
    def __init__(self) -> None:
        self._closed: list[Span] = []
        self._open = Span()
        self._intervals = 0
        self._intervals_per_span = 1

    @property
    def spans(self) -> tuple[Span, ...]:
        return (*self._closed, self._open) if self._open.duration_ns else tuple(self._closed)

    def add_gpu(self, sample: GpuSample) -> None:
        if sample.uuid in self._open.gpus or len(self._open.gpus) < MAX_GPUS:
            self._open.gpus.setdefault(sample.uuid, GpuSpan()).add(sample)

    def add_host(self, sample: HostSample) -> None:
        sizes = {
            "disk_read": sample.disk_read_bytes,
            "disk_written": sample.disk_written_bytes,
            "network_received": sample.network_received_bytes,
            "network_sent": sample.network_sent_bytes,
        }
        self._open.host_bytes.update({kind: max(0, size) for kind, size in sizes.items() if size is not None})

    def add_interval(self, interval: Interval, apis: Sequence[Api]) -> None:
        span = self._open
        span.duration_ns += interval.length_ns
        for totals in interval.processes:
            span.traced_ns += max(0, totals.traced_ns)
            span.present_ns += max(0, totals.traced_ns, totals.present_ns)
            span.gap_ns += max(0, totals.gap_ns)
            span.errors += sum(max(0, error.count) for error in totals.errors)
            for call in totals.calls:
                operation = api_at(apis, call.api).operation
                span.calls[operation] += max(0, call.count - call.captured)
                span.allocated_bytes += max(0, call.size_bytes) if operation == "alloc" else 0
            for copy in totals.copies:
                span.copied_bytes[copy.direction] += max(0, copy.size_bytes)
        self._intervals += 1
        if self._intervals >= self._intervals_per_span:
            self._close()

    def _close(self) -> None:
        self._closed.append(self._open)
        self._open, self._intervals = Span(), 0
        if len(self._closed) >= MAX_SPANS:
            for first, second in zip(self._closed[::2], self._closed[1::2], strict=True):
                first.merge(second)
            self._closed = self._closed[::2]
            self._intervals_per_span *= 2


class SlidingTimeline(Timeline):
    """Spans of one length, of which the oldest are forgotten."""

    def __init__(self, span_ns: int, most_spans: int) -> None:
        super().__init__()
        self._span_ns, self._most_spans = span_ns, most_spans

    def _close(self) -> None:
        if self._open.duration_ns >= self._span_ns:
            self._closed = [*self._closed, self._open][-self._most_spans :]
            self._open = Span()
