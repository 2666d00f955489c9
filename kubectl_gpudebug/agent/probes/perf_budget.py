"""How many functions may be probed through perf events, and in which process."""

from collections.abc import Sequence

PERF_BUDGET = 88
"""How many functions may be probed through perf events at once. The kernel detaches each of their two probes in 0.04 s
at best, one after another, and a pod cannot restart until it has finished."""

_PERF_MOST_A_PROCESS = 24
_PERF_FOR_A_QUIET_FORK = 1
_PERF_MOST_RESERVED = 8  # for quiet forks, which may be the ranks of an eight-GPU node, or just loaders
_PERF_ESSENTIAL = 11  # launches, copies and syncs: the reserve never cuts into them


def perf_shares(active: Sequence[bool]) -> list[int]:
    """Divides the budget. Forks that have made no call get just enough to notice a launch."""
    busy = sum(active)
    reserved = min(len(active) - busy, _PERF_MOST_RESERVED, max(0, PERF_BUDGET - busy * _PERF_ESSENTIAL))
    share = max(1, min(_PERF_MOST_A_PROCESS, (PERF_BUDGET - reserved) // max(1, busy)))
    shares = [0] * len(active)
    left = PERF_BUDGET
    for index in sorted(range(len(active)), key=lambda index: not active[index]):
        shares[index] = min(left, share if active[index] else _PERF_FOR_A_QUIET_FORK)
        left -= shares[index]
    return shares
