"""A container's calls with the untraced time filled in, as counters and as recent rates.

Each process's untraced time is filled as it passes, at the rate of that process's last traced second or two. Scaling
the totals by coverage instead would make a counter fall, and scaling each window would make it jump.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubectl_gpudebug.analysis.catalog.cuda_errors import classify_code
from kubectl_gpudebug.analysis.model.readings import Mean, plausible
from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.exporter.samples import Sample, known
from kubectl_gpudebug.records.apis import Api, api_at
from kubectl_gpudebug.records.totals import Interval, ProcessTotals

_MEMORY_NS = 1.5e9  # of traced time
_STALE_NS = 120e9  # of untraced time, after which a rate is no longer known
_MAX_INTERVALS = 256

Key = tuple[metrics.Metric, tuple[str, ...]]
Amounts = defaultdict[Key, float]

_LAUNCHES: Key = (metrics.LAUNCH_RATE, ())
_ERRORS: Key = (metrics.ESTIMATED_ERRORS, ())
_ALWAYS: tuple[Key, ...] = (
    *((metrics.ESTIMATED_CALLS, (operation,)) for operation in ("launch", "graph", "copy", "sync")),
    *((metrics.ESTIMATED_COPY_BYTES, (direction,)) for direction in ("HtoD", "DtoH", "DtoD")),
    _LAUNCHES,
    _ERRORS,
)
_RATE_OF = {
    metrics.LAUNCH_RATE: metrics.LAUNCH_RATE,
    metrics.ESTIMATED_COPY_BYTES: metrics.COPY_RATE,
    metrics.ESTIMATED_ERRORS: metrics.ERROR_RATE,
}


@dataclass(frozen=True, slots=True)
class _Step:
    length_ns: int
    traced_ns: int
    present_ns: int
    overhead_pct: float | None
    amounts: Amounts | None


class _Pace:
    """What one process did in its latest traced time, with the older part fading."""

    def __init__(self) -> None:
        self._amounts: Amounts = defaultdict(float)
        self._traced_ns = 0.0
        self._unseen_ns = 0

    def fill(self, totals: ProcessTotals, apis: Sequence[Api]) -> dict[Key, float] | None:
        observed, traced_ns = _amounts(totals, apis), max(0, totals.traced_ns)
        untraced_ns = max(0, totals.present_ns - traced_ns)
        kept = math.exp(-traced_ns / _MEMORY_NS)
        for key in self._amounts.keys() | observed.keys():
            self._amounts[key] = self._amounts[key] * kept + observed[key]
        self._traced_ns = self._traced_ns * kept + traced_ns
        self._unseen_ns = 0 if traced_ns else self._unseen_ns + untraced_ns
        if not self._traced_ns or self._unseen_ns > _STALE_NS:
            return None
        return {key: observed[key] + amount * untraced_ns / self._traced_ns for key, amount in self._amounts.items()}


class Estimates:
    def __init__(self) -> None:
        self._paces: dict[int, _Pace] = {}
        self._totals: Amounts = defaultdict(float)
        self._recent: deque[_Step] = deque(maxlen=_MAX_INTERVALS)
        self._born_s: float | None = None

    def add(self, interval: Interval, apis: Sequence[Api], now_s: float) -> None:
        processes = interval.processes
        self._paces = {totals.process: self._paces.get(totals.process) or _Pace() for totals in processes}
        filled = [self._paces[totals.process].fill(totals, apis) for totals in processes]
        amounts: Amounts | None = None
        if not processes or any(each is not None for each in filled):
            amounts = defaultdict(float, dict.fromkeys(_ALWAYS, 0.0))
            for each in filter(None, filled):
                for key, amount in each.items():
                    amounts[key] += amount
            for key, amount in amounts.items():
                self._totals[key] += amount
            self._born_s = now_s if self._born_s is None else self._born_s
        traced_ns = sum(max(0, totals.traced_ns) for totals in processes)
        present_ns = sum(max(0, totals.traced_ns, totals.present_ns) for totals in processes)
        self._recent.append(_Step(interval.watched_ns, traced_ns, present_ns, interval.overhead_pct, amounts))
        while sum(step.length_ns for step in self._recent) - self._recent[0].length_ns >= metrics.RECENT_S * 1e9:
            self._recent.popleft()

    def counters(self, *, errors_known: bool) -> Iterator[Sample]:
        for key, total in self._totals.items():
            if key != _LAUNCHES and (errors_known or key != _ERRORS):
                yield Sample(*key, total, born_s=self._born_s if key == _ERRORS else None)

    def gauges(self, *, errors_known: bool) -> Iterator[Sample]:
        overhead_pct = Mean()
        for step in self._recent:
            overhead_pct.add(plausible(step.overhead_pct, limit=100), step.length_ns)
        yield from known(metrics.OVERHEAD, (), overhead_pct.value, per_unit=100)
        if present_ns := sum(step.present_ns for step in self._recent):
            yield Sample(metrics.COVERAGE, (), sum(step.traced_ns for step in self._recent) / present_ns)
        steps = [(step.length_ns, step.amounts) for step in self._recent if step.amounts is not None]
        if not (length_s := sum(length_ns for length_ns, _ in steps) / 1e9):
            return
        for key in self._totals:
            if key[0] in _RATE_OF and (errors_known or key != _ERRORS):
                yield Sample(_RATE_OF[key[0]], key[1], sum(amounts.get(key, 0) for _, amounts in steps) / length_s)


def _amounts(totals: ProcessTotals, apis: Sequence[Api]) -> Amounts:
    amounts: Amounts = defaultdict(float)
    for call in totals.calls:
        operation = api_at(apis, call.api).operation
        amounts[metrics.ESTIMATED_CALLS, (operation,)] += max(0, call.count)
        if operation in ("launch", "graph"):
            amounts[_LAUNCHES] += max(0, call.count - call.captured)
    for copy in totals.copies:
        amounts[metrics.ESTIMATED_COPY_BYTES, (copy.direction,)] += max(0, copy.size_bytes)
    for error in totals.errors:
        if classify_code(api_at(apis, error.api).name, error.code) != "benign":
            amounts[_ERRORS] += max(0, error.count)
    return amounts
