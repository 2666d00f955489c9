"""When the GPU was idle. NVML says how much; a model of the queue that the calls fill says whether it was in gaps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median_high

from kubectl_gpudebug.analysis.aggregate.gpu_time import Stall
from kubectl_gpudebug.analysis.breakdown.submissions import Stretch

_LOG2_KERNEL_NS = (5.0, 35.0)  # the usual kernel takes between 32 ns and 34 s
_BISECTIONS = 10
_GAP_ODDS = 8  # without single calls: how much sooner the queue runs dry in a gap than between calls


@dataclass(frozen=True)
class Fit:
    idle_in_gaps: float  # as a share of the time in gaps
    idle_elsewhere: float  # as a share of all other time
    stalls_per_gap_s: float | None = None
    typical_stall_ns: int | None = None
    upload_bytes: int | None = None

    def idle(self, gap_share: float) -> float:
        return gap_share * self.idle_in_gaps + (1 - gap_share) * self.idle_elsewhere


def fit_queue(stretches: Sequence[Stretch], gap_share: float, idle_share: float) -> Fit:
    """Finds the kernel length at which the queue is empty for `idle_share` of the time.

    The sample gives only the idle part of gaps and of other time. Their weights are exact, from `gap_share`.
    """
    log2_ns = _bisect(lambda at: _play(stretches, 2**at)[0].idle(gap_share) > idle_share, *_LOG2_KERNEL_NS)
    return with_stalls(*_play(stretches, 2**log2_ns))


def surely_idle(stretches: Sequence[Stretch]) -> Fit:
    """Idle however long kernels take: nothing was queued since the host last waited for the GPU."""
    return with_stalls(*_play(stretches, 2 ** _LOG2_KERNEL_NS[1]))


def fit_totals(gap_share: float, idle_share: float, wait_share: float) -> Fit:
    """The GPU works while the host waits for it, and of the other time it is the gaps that are idle first."""
    working = max(0.0, 1 - wait_share / (1 - gap_share)) if gap_share < 1 else 0.0

    def fit(idle: float) -> Fit:
        return Fit(1 - (1 - idle) ** _GAP_ODDS, idle * working)

    return fit(_bisect(lambda idle: fit(idle).idle(gap_share) < idle_share, 0.0, 1.0))


def _bisect(is_too_low: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if is_too_low(middle) else (low, middle)
    return (low + high) / 2


def _play(stretches: Sequence[Stretch], kernel_ns: float) -> tuple[Fit, list[Stall]]:
    stalls: list[Stall] = []
    idle_ns = 0.0
    for stretch in stretches:
        uploads_bytes = iter(stretch.uploads_bytes)
        done_ns: float = stretch.submissions[0].at_ns
        for at_ns, gap_ns, work, copy_ns, busy_until_ns, drains in stretch.submissions:
            if gap_ns:
                stalls.append(Stall(gap_ns, max(0, min(gap_ns, at_ns - done_ns)), next(uploads_bytes)))
            if done_ns < at_ns:
                idle_ns += at_ns - done_ns
                done_ns = at_ns
            elif drains:
                done_ns = at_ns
            if busy_until_ns > done_ns:
                done_ns = busy_until_ns
            done_ns += work * kernel_ns + copy_ns
    gaps_ns, stalled_ns = sum(stall.gap_ns for stall in stalls), sum(stall.idle_ns for stall in stalls)
    elsewhere = (idle_ns - stalled_ns) / max(1, sum(stretch.duration_ns for stretch in stretches) - gaps_ns)
    return Fit(stalled_ns / gaps_ns if gaps_ns else 1.0, min(1.0, elsewhere)), stalls


def with_stalls(fit: Fit, gaps: list[Stall]) -> Fit:
    """The typical stall is the one that the middle of all stalled time lies in."""
    stalled_ns = sum(gap.idle_ns for gap in gaps)
    if not stalled_ns:
        return fit
    left_ns = stalled_ns / 2
    for typical in sorted(gaps):
        left_ns -= typical.idle_ns
        if left_ns <= 0:
            break
    stalls = [gap for gap in gaps if gap.idle_ns and gap.gap_ns >= typical.gap_ns / 4]
    fed = sum(gap.idle_ns for gap in gaps if gap.upload_bytes) > stalled_ns / 2
    uploads_bytes = [stall.upload_bytes for stall in stalls if stall.upload_bytes]
    return Fit(
        fit.idle_in_gaps,
        fit.idle_elsewhere,
        stalls_per_gap_s=len(stalls) * 1e9 / sum(gap.gap_ns for gap in gaps),
        typical_stall_ns=typical.gap_ns,
        upload_bytes=median_high(uploads_bytes) if fed and uploads_bytes else None,
    )
