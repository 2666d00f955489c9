"""Estimates the calls that a process made while it was not traced. Pure: its readings are passed in.

Traced time is no fair sample, since costly calls cause the pauses and the probes themselves slow a burst down. So:

- A load that comes in bursts is counted in bursts, each as large as those that were seen whole.
- Any other is measured by its CPU time, which is known during a pause too: each pause is filled at the calls per CPU
  second of the traced time on either side of it.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_BESIDE_S = 0.5  # of traced time on each side of a pause
_COST_FACTOR = 0.88  # a call in a tight loop costs this much of what calibration finds
_MOST_COST_SHARE = 0.75  # beyond it, the CPU time that is left is lost in the cost's error
_CLEAR_COST_SHARE = 0.4
_MARGIN = 0.15
_CYCLES = 8
_MOST_PAUSES_A_BURST = 3
_ASLEEP_SHARE = 0.02  # of a CPU
_AWAKE_S, _ASLEEP_S = 0.0002, 0.09


class Tick(NamedTuple):
    """The untraced part comes first."""

    untraced_s: float
    traced_s: float
    calls: int
    cpu_s: float
    cost_s: float
    burst_began: bool = False
    found_late: bool = False  # the untraced part came before the process or a library was found
    waits: bool = False  # for the GPU, and so the probes' cost comes out of its waiting and does not slow it


class Estimate(NamedTuple):
    likely: float = 0.0
    least: float = 0.0
    most: float = 0.0

    def plus(self, other: "Estimate") -> "Estimate":
        return Estimate(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


def _most_cost_factor(ticks: Sequence[Tick]) -> float:
    """Where the probes took most of the CPU time, they may have taken nearly all of it."""
    cost_s, cpu_s = sum(tick.cost_s for tick in ticks), sum(tick.cpu_s for tick in ticks)
    return 1 / _MOST_COST_SHARE if cost_s > _MOST_COST_SHARE * cpu_s else 1.0


@dataclass
class _Pause:
    before: tuple[Tick, ...]
    after: list[Tick] = field(default_factory=list)
    length_s: float = 0.0
    cpu_s: float = 0.0
    found_late: bool = False

    def estimate(self) -> Estimate:
        if self.found_late:  # the calls may have only just begun
            traced_s = sum(tick.traced_s for tick in self.after)
            most = sum(tick.calls for tick in self.after) * self.length_s / traced_s if traced_s else 0.0
            return Estimate(most / 2, 0.0, most)
        sides = [side for side in (self.before, self.after) if side]
        likely = self._fill([*self.before, *self.after], _COST_FACTOR, _MOST_COST_SHARE)
        least = min((self._fill(side, 0.0, 0.0) for side in sides), default=0.0)
        most = max((self._fill(side, _most_cost_factor(side), 0.99) for side in sides), default=0.0)
        return Estimate(likely, min(least, likely * (1 - _MARGIN)), max(most, likely * (1 + _MARGIN)))

    def _fill(self, ticks: Sequence[Tick], cost_factor: float, most_cost_share: float) -> float:
        def rate(calls: float, spent_s: float, cost_s: float) -> float:
            """As it would be without the probes."""
            return calls / (spent_s - min(cost_s * cost_factor, spent_s * most_cost_share))

        if not any(tick.calls for tick in ticks):
            return 0.0
        _, traced_s, calls, cpu_s, cost_s, *_ = map(math.fsum, zip(*ticks, strict=True))
        if not cpu_s:
            return calls / traced_s * self.length_s
        # Other work may take more CPU in the pause, but calls come no faster than they did in the busiest tick.
        slowed = not any(tick.waits for tick in ticks)
        whole = [tick for tick in ticks if not tick.untraced_s] or ticks
        fastest = max(calls / traced_s, *(rate(tick.calls, tick.traced_s, tick.cost_s * slowed) for tick in whole))
        return min(rate(calls, cpu_s, cost_s) * self.cpu_s, fastest * self.length_s)


@dataclass
class _Cycle:
    """From the start of one burst to that of the next one seen."""

    from_burst: bool
    calls: int = 0
    length_s: float = 0.0
    cpu_s: float = 0.0
    cost_s: float = 0.0
    quiet_s: float = 0.0  # traced, with no call
    quiet_cpu_s: float = 0.0
    waits: bool = False
    wakings: int = 0
    pauses: int = 0
    paused_until_s: float = 0.0
    paused_cpu_s: float = 0.0
    filled: Estimate = field(default_factory=Estimate)  # by CPU time, for its pauses that are over


class UnseenCalls:
    def __init__(self) -> None:
        self._settled = Estimate()
        self._cycle = _Cycle(from_burst=False)
        self._whole: deque[_Cycle] = deque(maxlen=_CYCLES)
        self._recent: deque[Tick] = deque()
        self._pause: _Pause | None = None
        self._asleep_s = math.inf

    @property
    def estimate(self) -> Estimate:
        """So far. It can fall when more is seen."""
        return self._settled.plus(self._of_cycle(ended=False))

    @property
    def needs_whole_burst(self) -> bool:
        """None has been seen whole, and the calls of this one are too cheap to be measured by CPU time."""
        return not self._whole and self._cycle.cost_s > _MOST_COST_SHARE * self._cycle.cpu_s

    def add(self, tick: Tick) -> None:
        if tick.burst_began:
            self._begin_cycle()
        cycle, length_s = self._cycle, tick.untraced_s + tick.traced_s
        cycle.calls += tick.calls
        cycle.length_s += length_s
        cycle.cpu_s += tick.cpu_s
        cycle.cost_s += tick.cost_s
        cycle.waits |= tick.waits
        awake = tick.cpu_s >= _AWAKE_S
        cycle.wakings += awake and (tick.burst_began or self._asleep_s >= _ASLEEP_S)
        self._asleep_s = 0.0 if awake else self._asleep_s + length_s
        untraced_cpu_s = tick.cpu_s * tick.untraced_s / length_s if length_s else 0.0
        if tick.untraced_s:
            self._add_untraced(tick.untraced_s, max(0.0, untraced_cpu_s - (0 if tick.traced_s else tick.cost_s)))
            assert self._pause
            self._pause.found_late |= tick.found_late
        if tick.traced_s:
            self._add_traced(tick._replace(cpu_s=tick.cpu_s - untraced_cpu_s))

    def _add_untraced(self, length_s: float, cpu_s: float) -> None:
        if self._pause is None or self._pause.after:
            self._end_pause()
            self._pause = _Pause(tuple(self._recent))
            self._recent.clear()
            self._cycle.pauses += 1
        self._pause.length_s += length_s
        self._pause.cpu_s += cpu_s
        self._cycle.paused_cpu_s += cpu_s
        self._cycle.paused_until_s = self._cycle.length_s

    def _add_traced(self, tick: Tick) -> None:
        if not tick.calls:
            self._cycle.quiet_s += tick.traced_s
            self._cycle.quiet_cpu_s += tick.cpu_s
        self._recent.append(tick)
        while sum(each.traced_s for each in self._recent) - self._recent[0].traced_s >= _BESIDE_S:
            self._recent.popleft()
        if self._pause:
            self._pause.after.append(tick)
            if sum(each.traced_s for each in self._pause.after) >= _BESIDE_S:
                self._end_pause()

    def _end_pause(self) -> None:
        if self._pause:
            self._cycle.filled = self._cycle.filled.plus(self._pause.estimate())
        self._pause = None

    def _begin_cycle(self) -> None:
        self._end_pause()
        if self._cycle.from_burst and not self._cycle.pauses:
            self._whole.append(self._cycle)
        self._settled = self._settled.plus(self._of_cycle(ended=True))
        self._cycle = _Cycle(from_burst=True)

    def _of_cycle(self, *, ended: bool) -> Estimate:
        cycle = self._cycle
        by_cpu = cycle.filled.plus(self._pause.estimate()) if self._pause else cycle.filled
        if not (self._whole and cycle.from_burst and 0 < cycle.pauses <= _MOST_PAUSES_A_BURST):
            return by_cpu
        sizes = [each.calls for each in self._whole]
        cpu_s, cost_s = sum(each.cpu_s for each in self._whole), sum(each.cost_s for each in self._whole)
        if self._sleeps_between_bursts and not cycle.waits and cost_s < _CLEAR_COST_SHARE * cpu_s:
            # This also holds for bursts of uneven sizes.
            likely = sum(sizes) / (cpu_s - _COST_FACTOR * cost_s) * cycle.paused_cpu_s
            return Estimate(likely, likely * (1 - 2 * _MARGIN), likely * (1 + 2 * _MARGIN))
        size = sum(sizes) / len(sizes)
        bursts, doubt = self._bursts(ended=ended)
        most_cpu_s = bursts * max(each.cpu_s for each in self._whole) * (1 + 2 * _MARGIN)
        if cycle.calls > bursts * max(sizes) * (1 + _MARGIN) or cycle.cpu_s > most_cpu_s:
            return by_cpu  # the load has changed
        fewest = (bursts - max(doubt, not ended)) * min(sizes) * (1 - _MARGIN)  # the last may have only just begun
        most = (bursts + doubt) * max(sizes) * (1 + _MARGIN)
        return Estimate(*(max(0.0, total - cycle.calls) for total in (bursts * size, fewest, most)))

    @property
    def _sleeps_between_bursts(self) -> bool:
        return all(each.quiet_cpu_s < _ASLEEP_SHARE * each.quiet_s for each in self._whole)

    def _bursts(self, *, ended: bool) -> tuple[int, int]:
        """How many the present cycle holds, and by how many that may be off."""
        cycle = self._cycle
        if self._sleeps_between_bursts and all(each.wakings == 1 for each in self._whole):
            return max(1, cycle.wakings), 0
        # The probes lengthen the period of a job that rests for a fixed time, and not of one that keeps to a clock.
        period_s = sum(each.length_s - each.cost_s / 2 for each in self._whole) / len(self._whole)
        if ended:
            return max(1, round((cycle.length_s - cycle.cost_s / 2) / period_s)), 1
        return 1 + int(max(0.0, cycle.paused_until_s - cycle.cost_s / 2) / period_s), 1
