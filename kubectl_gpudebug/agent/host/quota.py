"""The CPU that a container may use, what it used, and how much it was held back."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from kubectl_gpudebug.agent.cgroup import Cgroup, CpuThrottling, cgroup_names, find_cgroup, own_cgroup


@dataclass(frozen=True)
class QuotaUse:
    """Since the last reading."""

    limit_cores: float | None = None
    cpu_ns: int | None = None
    throttling: CpuThrottling | None = None
    shared_ran_out: bool = False  # a quota that this agent draws on too


def locate(controller: str, process_dir: Path, own_view: Callable[[str], Cgroup | None] = own_cgroup) -> Cgroup | None:
    """Another process's cgroup. Our own mounts come first: they show the pod above it, and it cannot alter them."""
    with contextlib.suppress(OSError, ValueError):
        own = own_view(controller)
        name = cgroup_names(process_dir).get(own.controllers) if own else None
        if own and name and name.is_relative_to(top := [own, *own.ancestors()][-1].name):
            below = name.relative_to(top)
            if ".." not in below.parts and (own.top / below).is_dir():
                return replace(own, name=name, directory=own.top / below)
        return find_cgroup(controller, process_dir, process_dir / "root")
    return None


class Quota:
    """A container and its pod often have the same quota. Either may run out first, so every level is read."""

    def __init__(self, cpu: Cgroup | None, accounting: Cgroup | None, agent: Cgroup | None = None) -> None:
        self._levels = [cpu, *cpu.ancestors()] if cpu else []
        self._shared = {level for level in self._levels if agent and agent.name.is_relative_to(level.name)}
        self._accounting = accounting
        self._throttling: dict[Cgroup, CpuThrottling] = {}
        self._cpu_ns: int | None = None
        self.read()

    @classmethod
    def of(cls, pid: int, *, container: bool) -> Self:
        """Outside a container the cgroup holds other processes too, so its use is not theirs."""
        directory = Path(f"/proc/{pid}")
        return cls(locate("cpu", directory), locate("cpuacct", directory) if container else None, own_cgroup("cpu"))

    def lifetime_throttling(self) -> list[CpuThrottling]:
        return list(self._throttling.values())

    def read(self) -> QuotaUse:
        """Limits are read anew each time, because a pod can be resized while it runs."""
        before, cpu_before_ns = self._throttling, self._cpu_ns
        try:
            limits = {level: cores for level in self._levels if (cores := level.cpu_quota_cores())}
            self._throttling = {level: totals for level in limits if (totals := level.cpu_throttling())}
            self._cpu_ns = self._accounting.cpu_used_ns() if self._accounting else None
        except (OSError, ValueError):  # the container has just gone
            self._throttling, self._cpu_ns = {}, None
            return QuotaUse()
        changes = {level: totals.since(before[level]) for level, totals in self._throttling.items() if level in before}
        return QuotaUse(
            min(limits.values(), default=None),
            None if self._cpu_ns is None or cpu_before_ns is None else max(0, self._cpu_ns - cpu_before_ns),
            max(changes.values(), key=lambda change: (change.throttled_ns, change.periods), default=None),
            any(change.throttled_periods for level, change in changes.items() if level in self._shared),
        )
