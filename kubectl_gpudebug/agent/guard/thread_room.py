"""How many threads the agent may start. In a pod they count against the same pids.max as the workload's forks."""

import contextlib

from kubectl_gpudebug.agent.cgroup import Cgroup, own_cgroup

_OUR_SHARE = 0.25  # of what is free


def free_tasks(cgroup: Cgroup | None) -> int | None:
    """Under the tightest limit from this cgroup up. None if there is no limit, or it cannot be read."""
    with contextlib.suppress(OSError):
        free = (level.free_tasks() for level in ([cgroup, *cgroup.ancestors()] if cgroup else ()))
        return min((count for count in free if count is not None), default=None)
    return None


def spare_threads(wanted: int) -> int:
    free = free_tasks(own_cgroup("pids"))
    return wanted if free is None else min(wanted, int(free * _OUR_SHARE))
