"""One value of one metric, as the exporter hands it to a scrape or a push."""

from collections.abc import Iterator
from typing import NamedTuple

from kubectl_gpudebug.monitor.metrics import Metric
from kubectl_gpudebug.text.safe import printable

MAX_LABEL = 80


class Sample(NamedTuple):
    metric: Metric
    labels: tuple[str, ...]  # in the metric's order; the parts of a sink leave out the container's
    value: float  # of a histogram, the sum
    buckets: tuple[int, ...] = ()  # calls in each latency bucket and beyond the last, not cumulative
    born_s: float | None = None  # when a counter of faults first existed

    @property
    def series(self) -> int:
        return len(self.buckets) + 2 if self.buckets else 1

    def named_labels(self) -> dict[str, str]:
        """An empty one is unknown, and so absent."""
        return {name: text for name, text in zip(self.metric.labels, self.labels, strict=True) if text}


def label(text: object, longest: int = MAX_LABEL) -> str:
    """Whatever reads a label may print it."""
    return "" if text is None else printable(str(text)[:longest])[:longest]


def known(metric: Metric, labels: tuple[str, ...], value: float | None, per_unit: float = 1) -> Iterator[Sample]:
    if value is not None:
        yield Sample(metric, labels, value / per_unit)


class FaultCounter:
    """Counts by labels, and remembers when each series began. Beyond `most` series, they count under `overflow`."""

    def __init__(self, metric: Metric, most: int, overflow: tuple[str, ...]) -> None:
        self._metric, self._most, self._overflow = metric, most, overflow
        self._rows: dict[tuple[str, ...], Sample] = {}

    def add(self, labels: tuple[str, ...], count: float, now_s: float) -> None:
        if labels not in self._rows and len(self._rows) >= self._most:
            labels = self._overflow
        row = self._rows.get(labels) or Sample(self._metric, labels, 0, born_s=now_s)
        self._rows[labels] = row._replace(value=row.value + count)

    def samples(self) -> Iterator[Sample]:
        return iter(self._rows.values())
