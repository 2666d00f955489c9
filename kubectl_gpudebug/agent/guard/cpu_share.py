"""How much CPU the agent may take. In a pod that uses up its quota, the workload loses whatever the agent gets."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from kubectl_gpudebug.agent.cgroup import Cgroup, CpuThrottling
from kubectl_gpudebug.agent.guard.caps import CannotCapError, OwnCgroup
from kubectl_gpudebug.records.control import TraceRequest

AGENTS_PART = 0.7
"""Of the overhead limit, once the probes need the rest."""
LESS_OVERHEAD = "Allow more with --max-overhead, or raise the pod's CPU limit."

_STARTING_SHARE, _MOST_STARTING_CORES = 0.5, 1.0
_SETTLED_SHARE, _LEAST_SETTLED_CORES, _MOST_SETTLED_CORES = 0.1, 0.1, 0.5
_NEEDED_CORES, _NEEDED_FOR_NVML_CORES, _LEAST_CORES = 0.05, 0.02, 0.02
_READING_S = 0.2  # two of the scheduler's periods
_READINGS = 10
_SHORT_AT_START_S, _SHORT_LATER_S = 1.0, 4.0


class _Reading(NamedTuple):
    at_s: float
    throttling: CpuThrottling | None
    others_ns: int | None  # used by all but the agent


class PodQuota:
    """The tightest quota above the agent's cgroup, and how it was used in the last two seconds."""

    def __init__(self, above: Sequence[Cgroup], own_accounting: Cgroup | None) -> None:
        self.cores = self.spare_cores = math.inf
        self.loss_per_core = 0.0  # the share of the workload's time that a core used by the agent costs
        self._above, self._own = above, own_accounting
        self._accounting = {each.name: each for each in own_accounting.ancestors()} if own_accounting else {}
        self._readings: deque[_Reading] = deque(maxlen=_READINGS)
        self.read()

    def read(self) -> None:
        """Limits are read anew each time, because a pod can be resized while it runs."""
        with contextlib.suppress(OSError, ValueError):
            quotas = {level: cores for level in self._above if (cores := level.cpu_quota_cores())}
            if (cores := min(quotas.values(), default=math.inf)) != self.cores:
                self._readings.clear()
                self.cores, self.spare_cores, self.loss_per_core = cores, cores, 0.0
            if quotas:
                self._add(min(quotas, key=quotas.__getitem__))

    def _add(self, level: Cgroup) -> None:
        accounting = self._accounting.get(level.name)
        all_ns, own_ns = (each.cpu_used_ns() if each else None for each in (accounting, self._own))
        now = _Reading(time.monotonic(), level.cpu_throttling(), None if all_ns is None else all_ns - (own_ns or 0))
        then = self._readings[0] if self._readings else None
        self._readings.append(now)
        if then and now.others_ns is not None and then.others_ns is not None:
            self.spare_cores = max(0.0, self.cores - (now.others_ns - then.others_ns) / (now.at_s - then.at_s) / 1e9)
        if then and now.throttling and then.throttling:
            change = now.throttling.since(then.throttling)
            self.loss_per_core = change.throttled_periods / max(1, change.periods) / self.cores

    def allowance_cores(self, most_loss: float) -> float:
        """What the workload leaves, and `most_loss` of the quota; less, if it runs out in bursts all the same."""
        by_throttling = most_loss / self.loss_per_core if self.loss_per_core else math.inf
        return min(self.spare_cores + most_loss * self.cores, by_throttling)


class CpuShare:
    def __init__(self, cgroup: OwnCgroup, quota: PodQuota, request: TraceRequest) -> None:
        """Raises CannotCapError."""
        self.quota = quota
        self._cgroup, self._force = cgroup, request.force
        self._most_loss = request.max_overhead_pct / 100
        self._needed_cores = _NEEDED_FOR_NVML_CORES if request.nvml_only else _NEEDED_CORES
        self._lock = threading.Lock()
        self._settled = False
        self._read_at_s = self._enough_at_s = time.monotonic()
        self.cap_cores = self._wanted_cores()
        cgroup.cap_cpu(self.cap_cores)

    def shortage_at_start(self) -> str | None:
        """Takes a moment where the quota is small, and a second where it seems used up."""
        while self._most_loss * self.quota.cores < _MOST_STARTING_CORES:
            time.sleep(_READING_S)
            if not (shortage := self._read()) or time.monotonic() - self._enough_at_s >= _SHORT_AT_START_S:
                return shortage
        return None

    def adjust(self) -> str | None:
        if time.monotonic() - self._read_at_s < _READING_S:
            return None
        shortage = self._read()
        return None if self._force or time.monotonic() - self._enough_at_s < _SHORT_LATER_S else shortage

    def set_settled(self, settled: bool) -> None:
        self._settled = settled
        self._cap()

    def _read(self) -> str | None:
        self._read_at_s = time.monotonic()
        self.quota.read()
        self._cap()
        if self.quota.allowance_cores(AGENTS_PART * self._most_loss) >= self._needed_cores:
            self._enough_at_s = self._read_at_s
            return None
        return (
            f"the pod is using up its CPU limit of {self.quota.cores * 1000:.0f}m, which the agent would share: "
            f"the {self._needed_cores * 1000:.0f}m that it needs and its probes would slow the workload by more than "
            f"the {100 * self._most_loss:g}% allowed"
        )

    def _cap(self) -> None:
        with self._lock, contextlib.suppress(CannotCapError):  # the earlier cap still applies
            # Each write refills the quota, so it is not made for a small rise.
            if not 0.95 * self.cap_cores <= (cores := self._wanted_cores()) <= 1.1 * self.cap_cores:
                self._cgroup.cap_cpu(cores)
                self.cap_cores = cores

    def _wanted_cores(self) -> float:
        agents, available = self._cgroup.agents, self.quota.cores
        cores = min(agents * _MOST_STARTING_CORES, available * _STARTING_SHARE)
        if self._settled:
            cores = min(cores, agents * min(_MOST_SETTLED_CORES, max(_LEAST_SETTLED_CORES, available * _SETTLED_SHARE)))
        if self._force:
            return cores
        allowed = self.quota.allowance_cores(self._most_loss * (AGENTS_PART if self._settled else 1))
        return min(cores, max(_LEAST_CORES, allowed))
