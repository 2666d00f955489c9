"""A container's calls with the untraced time filled in, as counters and as recent rates.

Each process's untraced time is filled as it passes, with calls like those of its last traced second or two: as many as
the agent estimates, or else at the same rate. Scaling the totals instead would make a counter fall.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubectl_gpudebug.analysis.aggregate.untraced_time import Coverage, TracedTime, within
from kubectl_gpudebug.analysis.catalog.cuda_errors import classify_code
from kubectl_gpudebug.analysis.model.readings import Mean, plausible
from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.exporter.samples import Sample, known
from kubectl_gpudebug.records.apis import Api, api_at
from kubectl_gpudebug.records.totals import Interval, ProcessTotals

_MEMORY_NS = 1.5e9  # of traced time
_FADED = 1e-100  # too little to divide by
_STALE_NS = 120e9  # of untraced time, after which a rate is no longer known
_MAX_INTERVALS = 256
_MOST_REVISED = 0.5  # of a recent rate: the rest of a revision is taken to be about earlier time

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


class _Filled(NamedTuple):
    """An interval's amounts, with the agent's revisions of earlier pauses taken in three ways."""

    counted: Amounts  # as a debt, so that none is negative
    revised: Amounts  # at once
    own: Amounts  # not at all


@dataclass(frozen=True, slots=True)
class _Step:
    length_ns: int
    time: TracedTime
    used_cuda: bool
    overhead_pct: float | None
    filled: _Filled | None


class _Pace:
    """What one process did in its latest traced time, with the older part fading."""

    def __init__(self) -> None:
        self._amounts: Amounts = defaultdict(float)
        self._traced_ns = 0.0
        self._unseen_ns = 0
        self._unseen_calls = self._counted_calls = self._untraced_ns = 0  # since it came
        self._unchecked: Counter[int] = Counter()  # by function, the calls since one's return code was last seen

    def fill(self, totals: ProcessTotals, length_ns: int, apis: Sequence[Api]) -> _Filled | None:
        observed, traced_ns = _amounts(totals, apis, self._error_weights(totals)), max(0, totals.traced_ns)
        untraced_ns = max(0, totals.present_ns - traced_ns)
        kept = math.exp(-traced_ns / _MEMORY_NS)
        for key in self._amounts.keys() | observed.keys():
            self._amounts[key] = self._amounts[key] * kept + observed[key]
        self._traced_ns = self._traced_ns * kept + traced_ns
        self._unseen_ns = 0 if traced_ns or totals.calls else self._unseen_ns + untraced_ns
        self._unseen_calls += totals.unseen.likely if totals.unseen else 0
        self._untraced_ns += untraced_ns
        if not (self._traced_ns or self._amounts) or self._unseen_ns > _STALE_NS:
            return None

        def adding(part: float, whole: float) -> Amounts:
            share = part / whole if whole > _FADED else 0.0
            return defaultdict(float, {key: observed[key] + amount * share for key, amount in self._amounts.items()})

        own = within(totals, length_ns, max(0, self._unseen_calls) / max(1, self._untraced_ns))
        if totals.unseen is None or own.unseen is None:
            recent = adding(own.present_ns - traced_ns, self._traced_ns)
            return _Filled(adding(untraced_ns, self._traced_ns), recent, recent)
        calls = sum(amount for key, amount in self._amounts.items() if key[0] == metrics.ESTIMATED_CALLS)
        due = max(0, self._unseen_calls - self._counted_calls) if calls > _FADED else 0
        self._counted_calls += due
        revised = own.unseen.likely if own.present_ns < totals.present_ns else totals.unseen.likely
        return _Filled(adding(due, calls), adding(revised, calls), adding(own.unseen.likely, calls))

    def _error_weights(self, totals: ProcessTotals) -> dict[int, float]:
        """Where returns are sampled, a failure stands for the calls that were not checked too."""
        weights = {}
        for call in totals.calls:
            self._unchecked[call.api] += max(0, call.count)
            if (timed := sum(count for _, count in call.histogram)) > 0:
                weights[call.api] = max(1.0, self._unchecked.pop(call.api) / timed)
        return weights


class Estimates:
    def __init__(self) -> None:
        self._paces: dict[int, _Pace] = {}
        self._totals: Amounts = defaultdict(float)
        self._recent: deque[_Step] = deque(maxlen=_MAX_INTERVALS)
        self._born_s: float | None = None

    def add(
        self, interval: Interval, uses_cuda: Callable[[ProcessTotals], bool], apis: Sequence[Api], now_s: float
    ) -> None:
        processes = interval.processes
        self._paces = {totals.process: self._paces.get(totals.process) or _Pace() for totals in processes}
        fills = {each.process: self._paces[each.process].fill(each, interval.length_ns, apis) for each in processes}
        users = list(filter(uses_cuda, processes)) or processes
        known_fills = [fill for totals in users if (fill := fills[totals.process])]
        filled = None
        if known_fills or not users:
            filled = _Filled(*(_sum(fill[way] for fill in known_fills) for way in range(len(_Filled._fields))))
            for key, amount in filled.counted.items():
                self._totals[key] += amount
            self._born_s = now_s if self._born_s is None else self._born_s
        time = TracedTime()
        for totals in users:
            time.add(totals.traced_ns, totals.present_ns)
        self._recent.append(_Step(interval.watched_ns, time, any(map(uses_cuda, users)), interval.overhead_pct, filled))
        while sum(step.length_ns for step in self._recent) - self._recent[0].length_ns >= metrics.RECENT_S * 1e9:
            self._recent.popleft()

    def counters(self, *, errors_known: bool) -> Iterator[Sample]:
        for key, total in self._totals.items():
            if key != _LAUNCHES and (errors_known or key != _ERRORS):
                yield Sample(*key, total, born_s=self._born_s if key == _ERRORS else None)

    def gauges(self, *, errors_known: bool) -> Iterator[Sample]:
        overhead_pct, coverage = Mean(), Coverage()
        for step in self._recent:
            coverage.add(step.time, uses_cuda=step.used_cuda)
            overhead_pct.add(plausible(step.overhead_pct, limit=100), step.length_ns)
        yield from known(metrics.OVERHEAD, (), overhead_pct.value, per_unit=100)
        if (time := coverage.counted).present_ns:
            yield Sample(metrics.COVERAGE, (), time.traced_ns / time.present_ns)
        steps = [(step.length_ns, step.filled) for step in self._recent if step.filled]
        if not (length_s := sum(length_ns for length_ns, _ in steps) / 1e9):
            return
        revised, own = _sum(filled.revised for _, filled in steps), _sum(filled.own for _, filled in steps)
        for key in self._totals:
            if key[0] in _RATE_OF and (errors_known or key != _ERRORS):
                yield Sample(_RATE_OF[key[0]], key[1], max(revised[key], own[key] * (1 - _MOST_REVISED)) / length_s)


def _sum(parts: Iterable[Amounts]) -> Amounts:
    total: Amounts = defaultdict(float, dict.fromkeys(_ALWAYS, 0.0))
    for part in parts:
        for key, amount in part.items():
            total[key] += amount
    return total


def _amounts(totals: ProcessTotals, apis: Sequence[Api], error_weights: Mapping[int, float]) -> Amounts:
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
            amounts[_ERRORS] += max(0, error.count) * error_weights.get(error.api, 1.0)
    return amounts
