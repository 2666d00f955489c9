"""The trace over time, in a bounded number of spans that grow longer as it goes on."""

from collections.abc import Sequence

from kubectl_gpudebug.analysis.model.limits import MAX_GPUS
from kubectl_gpudebug.analysis.model.timeline import GpuSpan, Span
from kubectl_gpudebug.records.apis import Api, api_at
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.host import HostSample
from kubectl_gpudebug.records.totals import Interval

MAX_SPANS = 512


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
        """`interval` is as `Processes.of_users` gives it."""
        span = self._open
        span.duration_ns += interval.length_ns
        for totals in interval.processes:
            span.traced_ns += max(0, totals.traced_ns)
            span.present_ns += max(0, totals.traced_ns, totals.present_ns)
            span.add_unseen(totals.unseen.likely if totals.unseen else None)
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
