"""How many functions may be probed through perf events, and in which process."""

PERF_BUDGET = 88
"""How many functions may be probed through perf events at once. The kernel detaches each of their two probes in 0.04 s
at best, one after another, and a pod cannot restart until it has finished."""

_PERF_MOST_A_PROCESS = 24


def perf_shares(processes: int) -> list[int]:
    """Divides the budget evenly. Beyond one function each, the last processes get none."""
    share = max(1, min(_PERF_MOST_A_PROCESS, PERF_BUDGET // max(1, processes)))
    return [share if index < PERF_BUDGET else 0 for index in range(processes)]
