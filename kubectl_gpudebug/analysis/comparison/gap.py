"""Which of two traces is behind, and by how much."""

from dataclasses import dataclass

from kubectl_gpudebug.analysis.comparison.side import Side, do_the_same_work
from kubectl_gpudebug.text import units

LEAST_BUSY_GAP_PCT = 5.0  # points: the time split is no more exact than this
LEAST_RATE_GAP = 0.1  # two traces of one job differ by less


@dataclass(frozen=True)
class Gap:
    slower: Side
    faster: Side
    progress: float  # the slower's, as a part of the faster's
    same_work: bool

    @property
    def lost_pct(self) -> float:
        """The share of the slower's wall time that it would save at the faster's pace."""
        return 100 * (1 - self.progress)

    @property
    def words(self) -> str:
        slow, fast = self.slower, self.faster
        parts = []
        if slow.busy_pct is not None and fast.busy_pct is not None:
            parts.append(f"GPU busy {units.percent(slow.busy_pct)} against {units.percent(fast.busy_pct)}")
        if slow.load.steps_per_s and fast.load.steps_per_s and slow.load.steps_per_s < fast.load.steps_per_s:
            parts.append(f"{units.rate(slow.load.steps_per_s)} steps/s against {units.rate(fast.load.steps_per_s)}")
        elif self.same_work or not parts:
            rates = [units.rate(side.load.submissions_per_s) for side in (slow, fast)]
            parts.append(f"{rates[0]} launches/s against {rates[1]}")
        return f"{slow.name} is behind {fast.name}: {', '.join(parts)}"


def find_gap(one: Side, other: Side) -> Gap | None:
    same_work = do_the_same_work(one, other)
    if one.stopped or other.stopped:
        stopped, going = (one, other) if one.stopped else (other, one)
        return None if going.stopped else Gap(stopped, going, 0.0, same_work)

    def gap_in(first: float | None, second: float | None, least: float) -> Gap | None:
        if first is None or second is None or first == second or abs(first - second) < least:
            return None
        slower, faster = (one, other) if first < second else (other, one)
        return Gap(slower, faster, min(first, second) / max(first, second), same_work)

    def gap_in_rate(first: float | None, second: float | None, least: float = LEAST_RATE_GAP) -> Gap | None:
        return gap_in(first, second, least * max(first or 0, second or 0))

    less_busy = gap_in(one.busy_pct, other.busy_pct, LEAST_BUSY_GAP_PCT)
    steps = one.load.steps_per_s, other.load.steps_per_s
    if all(steps) and one.summary.time.measured and other.summary.time.measured:
        return gap_in_rate(*steps)  # a fix that removes work leaves the GPU idler, and the job faster
    if not same_work:
        return less_busy or gap_in_rate(one.load.steps_per_s, other.load.steps_per_s)
    # A GPU that is slowed, or waits for a peer, is the busier for it. So utilisation can only confirm a gap.
    rates = one.load.submissions_per_s, other.load.submissions_per_s
    slight = gap_in_rate(*rates, LEAST_RATE_GAP / 2)
    return slight if slight and less_busy and slight.slower is less_busy.slower else gap_in_rate(*rates)


def can_be_measured(one: Side, other: Side) -> bool:
    """Whether the lack of a gap means anything."""
    both_busy = one.busy_pct is not None and other.busy_pct is not None
    both_step = bool(one.load.steps_per_s and other.load.steps_per_s)
    return both_busy or both_step or do_the_same_work(one, other)
