"""What is safe to attach on this kernel. Pure decisions."""

import re
from collections.abc import Sequence

PERF_BUDGET = 88
"""How many functions may be probed through perf events at once. The kernel detaches each of their two probes in 0.04 s
at best, one after another, and a pod cannot restart until it has finished."""

_PERF_MOST_A_PROCESS = 24
_PERF_FOR_A_QUIET_FORK = 1
_PERF_MOST_RESERVED = 8  # for quiet forks, which may be the ranks of an eight-GPU node, or just loaders
_PERF_ESSENTIAL = 11  # launches, copies and syncs: the reserve never cuts into them


def why_no_probes(machine: str, allow_single_step: bool) -> str | None:
    if machine == "x86_64" or (machine == "aarch64" and allow_single_step):
        return None
    if machine == "aarch64":
        return (
            "CUDA calls: on arm64 the kernel single-steps each probe, which has crashed processes on some kernels. "
            "Only NVML is read; --allow-single-step takes the risk."
        )
    return f"CUDA calls: there are no probes for {machine}. Only NVML is read."


def return_probes_are_safe(machine: str, kernel_release: str, seccomp_filtered: bool) -> bool:
    """From 6.11 a return probe makes a system call in the target, for which seccomp killed it until a fix."""
    if machine != "x86_64" or not seccomp_filtered:
        return True
    match = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", kernel_release)
    if not match:
        return False
    version = tuple(int(part or 0) for part in match.groups())
    release_candidate = version == (6, 14, 0) and "-rc1" in kernel_release
    return not ((6, 11, 0) <= version < (6, 12, 14) or (6, 13, 0) <= version < (6, 13, 3) or release_candidate)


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
