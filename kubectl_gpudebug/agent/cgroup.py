"""A process's cgroups on v1 and v2: where they are, and what they say about memory and CPU."""

import contextlib
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Literal

from kubectl_gpudebug.agent.libc import syscall
from kubectl_gpudebug.agent.mounts import read_mounts

_V1_UNLIMITED_BYTES = 1 << 62  # v1 spells "no limit" as the largest number of whole pages
_FSOPEN, _FSCONFIG, _FSMOUNT = 430, 431, 432  # the same on every architecture
_CLOEXEC, _SET_FLAG, _CREATE, _READ_ONLY = 1, 0, 6, 1


@dataclass(frozen=True)
class CpuThrottling:
    """Totals since the cgroup was made."""

    periods: int
    throttled_periods: int
    throttled_ns: int  # summed over the CPUs

    def since(self, earlier: "CpuThrottling") -> "CpuThrottling":
        return CpuThrottling(
            self.periods - earlier.periods,
            self.throttled_periods - earlier.throttled_periods,
            self.throttled_ns - earlier.throttled_ns,
        )


@dataclass(frozen=True)
class Cgroup:
    version: Literal[1, 2]
    name: PurePosixPath  # as in /proc/PID/cgroup
    directory: Path
    top: Path  # the highest directory of the hierarchy that can be seen
    controllers: tuple[str, ...] = ()  # those that share this v1 hierarchy

    def ancestors(self) -> list["Cgroup"]:
        """The cgroups above this one that can be seen, nearest first."""
        if self.directory == self.top:
            return []
        parent = replace(self, name=self.name.parent, directory=self.directory.parent)
        return [parent, *parent.ancestors()]

    def pids(self) -> list[int]:
        return [int(pid) for pid in self._read("cgroup.procs").split()]

    def memory_limit_bytes(self) -> int | None:
        """This cgroup's own limit. Above v2's memory.high a workload is stalled, so that counts as one."""
        names = ("memory.limit_in_bytes",) if self.version == 1 else ("memory.max", "memory.high")
        return _least_limit([self._read_if_present(name) for name in names])

    def inherited_memory_limit_bytes(self) -> int | None:
        """The least limit from here to the root, hidden cgroups included. Only v1 tells."""
        return _least_limit([str(self._counters("memory.stat").get("hierarchical_memory_limit", ""))])

    def memory_used_bytes(self) -> int:
        """What the kernel cannot take back. Shared memory and tmpfs are not on the file lists, so they count."""
        usage, prefix = ("memory.usage_in_bytes", "total_") if self.version == 1 else ("memory.current", "")
        stat = self._counters("memory.stat")
        cache_bytes = stat[f"{prefix}active_file"] + stat[f"{prefix}inactive_file"]
        # A data set of small files fills a pod with cached inodes, but some of those are pinned. Only v2 counts them.
        cache_bytes += stat.get("slab_reclaimable", 0) // 2
        return max(0, int(self._read(usage)) - cache_bytes)

    def cpu_quota_cores(self) -> float | None:
        """This cgroup's own quota."""
        if self.version == 1:
            quota, period = self._read_if_present("cpu.cfs_quota_us"), self._read_if_present("cpu.cfs_period_us")
        else:
            quota, _, period = self._read_if_present("cpu.max").partition(" ")
        return int(quota) / int(period) if quota.isdigit() else None

    def cpu_used_ns(self) -> int | None:
        """On v1 it is the cpuacct controller that knows."""
        try:
            return (
                int(self._read("cpuacct.usage"))
                if self.version == 1
                else self._counters("cpu.stat")["usage_usec"] * 1000
            )
        except (FileNotFoundError, KeyError):
            return None

    def cpu_throttling(self) -> CpuThrottling | None:
        try:
            stat = self._counters("cpu.stat")
            throttled_ns = stat["throttled_time"] if self.version == 1 else stat["throttled_usec"] * 1000
            return CpuThrottling(stat["nr_periods"], stat["nr_throttled"], throttled_ns)
        except (FileNotFoundError, KeyError):
            return None

    def free_tasks(self) -> int | None:
        """How many more threads and processes this cgroup's own limit allows."""
        limit = self._read_if_present("pids.max")
        return max(0, int(limit) - int(self._read("pids.current"))) if limit.isdigit() else None

    def _read(self, name: str) -> str:
        return (self.directory / name).read_text().strip()

    def _read_if_present(self, name: str) -> str:
        try:
            return self._read(name)
        except FileNotFoundError:
            return ""

    def _counters(self, name: str) -> dict[str, int]:
        return {key: int(value) for key, value in map(str.split, self._read(name).splitlines())}


def cgroup_names(process_dir: Path) -> dict[tuple[str, ...], PurePosixPath]:
    """A process's cgroup in each hierarchy, by that hierarchy's controllers. v2 lists none."""
    rows = (line.split(":", 2) for line in os.fsdecode((process_dir / "cgroup").read_bytes()).split("\n") if line)
    return {tuple(listed.split(",")) if listed else (): PurePosixPath(path) for _, listed, path in rows}


def find_cgroup(controller: str, process_dir: Path = Path("/proc/self"), root: Path = Path("/")) -> Cgroup | None:
    """The cgroup that rules a process's `controller`, in that process's own mounts, which lie under `root`.

    For another container, pass /proc/PID and /proc/PID/root. /sys/fs/cgroup itself is never assumed to be the
    answer: in a privileged container on v2 it is the node's root.
    """
    names = cgroup_names(process_dir)
    controllers = next((key for key in names if controller in key), ())
    if (name := names.get(controllers)) is None:
        return None
    found = []
    for mount in {mount.point: mount for mount in read_mounts(process_dir)}.values():  # a later mount hides an earlier
        serves = (
            mount.fs_type == "cgroup" and controller in mount.fs_options if controllers else mount.fs_type == "cgroup2"
        )
        if serves and name.is_relative_to(mount.root) and ".." not in (below := name.relative_to(mount.root)).parts:
            top = root / mount.point.relative_to("/")
            found.append(Cgroup(1 if controllers else 2, name, top / below, top, controllers))
    return max(
        (each for each in found if each.directory.is_dir()), key=lambda each: len(each.ancestors()), default=None
    )


def with_ancestors(cgroup: Cgroup) -> Cgroup:
    """The same cgroup, read-only, in a view that also shows those above it, where there is such a view.

    On v1 a runtime mounts only the container's own directory. The view is a second mount of the hierarchy that is
    attached nowhere, so it appears in no mount table and ends with this process.
    """
    if cgroup.version == 2 or len(cgroup.ancestors()) == len(cgroup.name.parents):
        return cgroup
    with contextlib.suppress(OSError):
        descriptor = _mount_detached(cgroup.controllers)
        top = Path(f"/proc/self/fd/{descriptor}")
        directory = top / cgroup.name.relative_to("/")
        if directory.exists() and directory.samefile(cgroup.directory):
            return replace(cgroup, directory=directory, top=top)
        os.close(descriptor)
    return cgroup


@cache
def own_cgroup(controller: str) -> Cgroup | None:
    """This process's, with those above it. Kept, because on v1 each is a mount that lasts as long as the process."""
    own = find_cgroup(controller)
    return own and with_ancestors(own)


def _mount_detached(controllers: tuple[str, ...]) -> int:
    context = syscall(_FSOPEN, b"cgroup", _CLOEXEC)
    try:
        for controller in controllers:
            syscall(_FSCONFIG, context, _SET_FLAG, controller.encode(), None, 0)
        syscall(_FSCONFIG, context, _CREATE, None, None, 0)
        return syscall(_FSMOUNT, context, _CLOEXEC, _READ_ONLY)
    finally:
        os.close(context)


def _least_limit(texts: list[str]) -> int | None:
    return min((int(text) for text in texts if text.isdigit() and int(text) < _V1_UNLIMITED_BYTES), default=None)
