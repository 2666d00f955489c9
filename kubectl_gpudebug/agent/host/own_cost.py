"""The CPU that the agent itself spends, which in a pod comes out of the workload's quota."""

import contextlib
import os

from kubectl_gpudebug.agent.cgroup import find_cgroup


class OwnCost:
    def __init__(self, inside_pod: bool) -> None:
        """In a pod the debug container's cgroup holds all that we run, children that are still alive included."""
        self._cgroup = find_cgroup("cpuacct") if inside_pod else None
        self._total_ns = 0

    def take_ns(self) -> int:
        """Since the last call."""
        before_ns, self._total_ns = self._total_ns, self._read_ns()
        return max(0, self._total_ns - before_ns)

    def _read_ns(self) -> int:
        with contextlib.suppress(OSError):
            if self._cgroup and (used_ns := self._cgroup.cpu_used_ns()) is not None:
                return used_ns
        return round(sum(os.times()[:4]) * 1e9)
