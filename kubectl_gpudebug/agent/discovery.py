"""Finds the target's processes in /proc, and keeps finding them."""

import os
import re
import time
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from kubectl_gpudebug.agent.proc import list_tids, read_own_tid, read_proc, read_stat
from kubectl_gpudebug.records.redaction import hide_secrets
from kubectl_gpudebug.records.trace import Process

_FORKED_WITHOUT_EXEC = 0x40
_STATUS_FIELDS = re.compile(rb"\n(NStgid|VmExe|VmLib|Seccomp):\s*(.*)")
_SETTLE_S = 2.0  # a runtime starts a process first and moves it into its container's cgroup afterwards
_RANK_VARIABLES = (b"RANK", b"OMPI_COMM_WORLD_RANK", b"PMI_RANK", b"SLURM_PROCID", b"LOCAL_RANK")
_MAX_COMMAND_CHARACTERS = 300

_Group = TypeVar("_Group")
Incarnation = tuple[int, ...]


@dataclass(frozen=True)
class ProcessStatus:
    pid: int  # in the agent's namespace
    own_pid: int  # in the process's namespace
    parent_pid: int
    incarnation: Incarnation  # differs after an exec, and when the PID is reused
    code_kb: int  # changes when a library is loaded or unloaded
    forked: bool  # a copy of its parent, such as a data loader's worker
    seccomp_filtered: bool
    thread_count: int = 1
    mapped_bytes: int = 0
    past_fork: bool = True  # it has slept or used CPU, so a fork's handlers have run


def read_status(pid: int, before: ProcessStatus | None = None) -> ProcessStatus | None:
    """None for a process that has gone, a zombie or a kernel thread. `before` saves time for an unchanged fork."""
    _, stat = read_stat(pid)
    if not stat:
        return None
    incarnation = pid, int(stat[19]), int(stat[23]), int(stat[25])  # with its start time, code and stack
    outline = incarnation, int(stat[1]), int(stat[17]), int(stat[20])
    if (
        before
        and before.forked
        and before.past_fork
        and outline == (before.incarnation, before.parent_pid, before.thread_count, before.mapped_bytes)
    ):
        return before
    status = dict(_STATUS_FIELDS.findall(read_proc(pid, "status")))
    if b"VmLib" not in status:
        return None
    return ProcessStatus(
        pid=pid,
        own_pid=int(status[b"NStgid"].split()[-1]),
        parent_pid=int(stat[1]),
        incarnation=incarnation,
        code_kb=int(status[b"VmLib"].split()[0]) + int(status[b"VmExe"].split()[0]),
        forked=bool(int(stat[6]) & _FORKED_WITHOUT_EXEC),
        seccomp_filtered=status.get(b"Seccomp") == b"2",
        thread_count=int(stat[17]),
        mapped_bytes=int(stat[20]),
        past_fork=stat[0] == b"S" or stat[11] != b"0",
    )


def own_tids(pid: int) -> dict[int, int]:
    """A process's threads: from the ID in its own namespace to the ID in the agent's."""
    tids, status = list_tids(pid), read_status(pid)
    if status and status.own_pid == pid:
        return {tid: tid for tid in tids}
    return {own: tid for tid in tids if (own := read_own_tid(pid, tid))}


def command_of(pid: int) -> str:
    """The command line, less what looks like a credential: summaries and recordings get shared."""
    words = read_proc(pid, "cmdline", 4096).replace(b"\0", b" ").strip() or read_proc(pid, "comm").strip()
    return hide_secrets(words.decode(errors="replace"))[:_MAX_COMMAND_CHARACTERS]


def rank_of(pid: int) -> int | None:
    variables = dict(entry.partition(b"=")[::2] for entry in read_proc(pid, "environ").split(b"\0"))
    ranks = (variables.get(name, b"") for name in _RANK_VARIABLES)
    return next((int(rank) for rank in ranks if rank.isdigit() and len(rank) < 10), None)


def describe(status: ProcessStatus, id: int, libraries: tuple[str, ...] = ()) -> Process:
    pid = status.pid
    agent_pid = None if pid == status.own_pid else pid
    return Process(id, status.own_pid, time.monotonic_ns(), command_of(pid), rank_of(pid), libraries, agent_pid)


class ProcessGroups(Generic[_Group]):
    """Sorts the processes in /proc into groups. Under hostPID the whole node shows, so it remembers its answers."""

    def __init__(self, group_of: Callable[[int, Container[int]], _Group | None]) -> None:
        """`group_of` is given a PID and the PIDs known to be in a group."""
        self._group_of = group_of
        self._present: set[tuple[int, int]] = set()
        self._groups: dict[int, _Group] = {}
        self._unsettled_since: dict[tuple[int, int], float] = {}

    def scan(self) -> Mapping[int, _Group]:
        """By PID, and good until the next call."""
        now = time.monotonic()
        with os.scandir("/proc") as entries:
            # A reused PID gets a new inode.
            present = {(int(entry.name), entry.inode()) for entry in entries if entry.name.isdigit()}
        for key in self._present - present:
            self._groups.pop(key[0], None)
            self._unsettled_since.pop(key, None)
        self._unsettled_since.update(dict.fromkeys(present - self._present, now))
        self._present = present
        for key, since in sorted(self._unsettled_since.items()):
            if group := self._group_of(key[0], self._groups):
                self._groups[key[0]] = group
            if group or now - since >= _SETTLE_S:
                del self._unsettled_since[key]
        return self._groups


class Scanner:
    """Lists the target's PIDs."""

    def __init__(self, belongs: Callable[[int, Container[int]], bool]) -> None:
        """`belongs` is given a PID and the PIDs known to belong."""
        self._groups = ProcessGroups(belongs)

    @classmethod
    def for_container(cls, container_id: str) -> "Scanner":
        # Every runtime puts the ID in the cgroup's name. Visibility is no guide: see shareProcessNamespace and hostPID.
        # CRI-O's monitor, which runs on the node, has the ID in its cgroup's name too.
        named = re.compile(b"(?<!conmon-)" + re.escape(container_id.encode()))
        return cls(lambda pid, _: bool(named.search(read_proc(pid, "cgroup"))))

    @classmethod
    def for_tree(cls, root_pid: int) -> "Scanner":
        """A process and its descendants."""
        root = read_status(root_pid)

        def belongs(pid: int, members: Container[int]) -> bool:
            status = read_status(pid)
            if status is None or root is None or pid == os.getpid():
                return False
            return status.incarnation[:2] == root.incarnation[:2] or status.parent_pid in members

        return cls(belongs)

    def pids(self) -> list[int]:
        return sorted(self._groups.scan())
