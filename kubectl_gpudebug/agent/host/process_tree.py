"""What each of a container's processes spent, counting children that lived between two looks."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from kubectl_gpudebug.agent.proc import TICK_NS, read_proc, read_stat

_MAX_DEPTH = 32
_READINGS_TO_REAP = 20  # a parent that ignores SIGCHLD is never credited with its children


class Inherited(NamedTuple):
    """Counters that the kernel adds to a parent's when it reaps the child."""

    children_cpu_ns: int = 0
    read_bytes: int = 0
    written_bytes: int = 0

    def plus(self, other: "Inherited") -> "Inherited":
        return Inherited(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    def beyond(self, other: "Inherited") -> "Inherited":
        return Inherited(*(max(0, ours - theirs) for ours, theirs in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Member:
    """Totals when read from /proc, and differences when `ProcessTree` gives it."""

    name: str
    parent_pid: int
    started_ticks: int
    thread_count: int
    cpu_ns: int
    inherited: Inherited
    io_known: bool = True


def read_member(pid: int) -> Member | None:
    name, stat = read_stat(pid)
    if not stat:
        return None
    user, system, children_user, children_system = (int(ticks) * TICK_NS for ticks in stat[11:15])
    io = [int(size) for size in re.findall(rb"\n(?:read|write)_bytes: (\d+)", read_proc(pid, "io", 4096))]
    inherited = Inherited(children_user + children_system, *io)
    return Member(name, int(stat[1]), int(stat[19]), int(stat[17]), user + system, inherited, bool(io))


def nearest_ancestor(pid: int, members: Mapping[int, Member], among: Collection[int]) -> int | None:
    for _ in range(_MAX_DEPTH):
        if pid not in members:
            break
        pid = members[pid].parent_pid
        if pid in among:
            return pid
    return None


def read_members(pids: Iterable[int]) -> dict[int, Member]:
    return {pid: member for pid in pids if (member := read_member(pid))}


class ProcessTree:
    def __init__(self, members: dict[int, Member]) -> None:
        self._members = members
        self._readings = 0
        # By parent: what its dead children were already counted for, and the reading at which that lapses.
        self._counted: dict[int, tuple[Inherited, int]] = {}

    def changes(self, members: dict[int, Member]) -> dict[int, Member]:
        before, self._members = self._members, members
        self._readings += 1
        survivors = {
            pid for pid, now in members.items() if pid in before and before[pid].started_ticks == now.started_ticks
        }
        counted = {pid: each for pid, each in self._counted.items() if pid in survivors and each[1] > self._readings}
        for pid in before.keys() - survivors:
            if (heir := nearest_ancestor(pid, before, survivors)) is not None:
                estate = before[pid].inherited.plus(Inherited(before[pid].cpu_ns))
                earlier = counted[heir][0] if heir in counted else Inherited()
                counted[heir] = earlier.plus(estate), self._readings + _READINGS_TO_REAP
        changes = dict(members)
        for pid in survivors:
            now, then = members[pid], before[pid]
            gained = now.inherited.beyond(then.inherited)
            if pid in counted:
                estate, lapses = counted[pid]
                gained, counted[pid] = gained.beyond(estate), (estate.beyond(gained), lapses)
            changes[pid] = replace(now, cpu_ns=max(0, now.cpu_ns - then.cpu_ns), inherited=gained)
        self._counted = counted
        return changes
