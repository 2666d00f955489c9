"""A container's calls as they were observed."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

from kubectl_gpudebug.analysis.aggregate.call_totals import BUCKETS
from kubectl_gpudebug.analysis.catalog.cuda_errors import classify_code
from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.exporter.samples import FaultCounter, Sample, label
from kubectl_gpudebug.records.apis import Api, Operation, api_at
from kubectl_gpudebug.records.totals import Direction, ProcessTotals, bucket_bounds_ns

MAX_ERRORS = 32

_COARSE_BUCKET = {fine: bisect_left(metrics.LATENCY_BUCKETS_S, bucket_bounds_ns(fine)[1] / 1e9) for fine in BUCKETS}


class ObservedCalls:
    def __init__(self) -> None:
        self.errors = FaultCounter(metrics.ERRORS, MAX_ERRORS, ("other", "other", "other"))
        self._calls: Counter[tuple[Operation, str]] = Counter()
        self._buckets: dict[Operation, list[int]] = {}
        self._total_ns: Counter[Operation] = Counter()
        self._copies: Counter[Direction] = Counter()
        self._copied_bytes: Counter[Direction] = Counter()

    @property
    def entry_only(self) -> bool:
        """A process can be denied return probes, and then none of its calls has a duration or a code."""
        return bool(self._calls) and not self._buckets

    def add(self, totals: ProcessTotals, apis: Sequence[Api], now_s: float) -> None:
        for call in totals.calls:
            api = api_at(apis, call.api)
            self._calls[api.operation, api.name] += max(0, call.count)
            if call.histogram:
                self._total_ns[api.operation] += max(0, call.total_ns)
                buckets = self._buckets.setdefault(api.operation, [0] * (len(metrics.LATENCY_BUCKETS_S) + 1))
                for fine, count in call.histogram:
                    buckets[_COARSE_BUCKET.get(fine, -1)] += max(0, count)
        for copy in totals.copies:
            self._copies[copy.direction] += max(0, copy.count)
            self._copied_bytes[copy.direction] += max(0, copy.size_bytes)
        for error in totals.errors:
            name = api_at(apis, error.api).name
            self.errors.add((name, label(error.name), classify_code(name, error.code)), max(0, error.count), now_s)

    def samples(self) -> Iterator[Sample]:
        for direction, count in self._copies.items():
            yield Sample(metrics.COPIES, (direction,), count)
            yield Sample(metrics.COPY_BYTES, (direction,), self._copied_bytes[direction])
        for operation, buckets in self._buckets.items():
            yield Sample(metrics.CALL_DURATION, (operation,), self._total_ns[operation] / 1e9, tuple(buckets))
        for labels, count in self._calls.items():
            yield Sample(metrics.CALLS, labels, count)
