"""The host's side of one container, a sample at a time."""

import itertools
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from kubectl_gpudebug.agent.cgroup import CpuThrottling
from kubectl_gpudebug.agent.discovery import ProcessStatus
from kubectl_gpudebug.agent.host import network
from kubectl_gpudebug.agent.host.file_reader import FileReader
from kubectl_gpudebug.agent.host.process_tree import Member, ProcessTree, nearest_ancestor, read_members
from kubectl_gpudebug.agent.host.quota import Quota
from kubectl_gpudebug.agent.host.threads import Threads
from kubectl_gpudebug.agent.proc import read_proc
from kubectl_gpudebug.records.host import HostSample, Origin, ProcessLoad, ProgramLoad, ThreadLoad
from kubectl_gpudebug.records.totals import Interval

MAX_PROCESSES = 512

_MAX_PROGRAMS = 8


class HostSampler:
    """One for each container. Make it before the probes go in, call `start` once they have, and `close` it."""

    def __init__(
        self,
        processes: Sequence[ProcessStatus],
        *,
        container: bool,
        host_network: bool = False,
        pod_throttling: CpuThrottling | None = None,
    ) -> None:
        """Without `container` the processes may share their cgroup. `pod_throttling` is an earlier reading."""
        self._quota = Quota.of(processes[0].pid, container=container)
        lifetimes = self._quota.lifetime_throttling()
        if pod_throttling:
            lifetimes[1:] = [pod_throttling]
        shares = [100 * each.throttled_periods / each.periods for each in lifetimes if each.periods]
        self._throttled_before_pct = max(shares, default=None)
        self._host_network = host_network or network.is_machines_network(processes[0].pid)
        self._files = FileReader()
        self._traffic: dict[bytes, tuple[int, int]] = {}

    def start(self, processes: Sequence[ProcessStatus], active: Mapping[int, ProcessStatus], now_ns: int) -> None:
        """The first sample counts from here. `active` holds the processes that call CUDA, by their ids."""
        followed = _followed(processes, active)
        self._start_ns = now_ns
        self._quota.read()
        self._tree = ProcessTree(read_members(followed))
        self._threads = Threads(followed.values(), now_ns)
        if processes:
            self._read_traffic(processes[0].pid)
            self._files.look(followed, active)

    def sample(
        self,
        processes: Sequence[ProcessStatus],
        active: Mapping[int, ProcessStatus],
        interval: Interval,
        now_ns: int,
        tracer_cpu_ns: int = 0,
    ) -> Iterator[Origin | HostSample]:
        """The origins that changed, and then the sample. It never waits for the target's files."""
        yield from self._files.changed_origins()
        followed = _followed(processes, active)
        if now_ns <= self._start_ns or not (members := read_members(followed)):
            return
        start_ns, self._start_ns = self._start_ns, now_ns
        pid = min(members)
        changes = self._tree.changes(members)
        whole = len(processes) <= MAX_PROCESSES
        spent = [change.inherited for change in changes.values()]
        io_known = whole and any(change.io_known for change in changes.values())
        use = self._quota.read()
        tree_cpu_ns = sum(map(_cpu_with_children_ns, changes.values())) if whole else None
        run_queue_ns = self._threads.advance(followed.values(), now_ns)
        callers = {totals.process: {thread.tid for thread in totals.threads} for totals in interval.processes}
        threads = self._threads.worth_a_look(active, callers, start_ns, now_ns)
        received_bytes, sent_bytes = self._read_traffic(pid)
        shm_used_bytes, shm_total_bytes = self._files.shm_bytes or (None, None)
        self._files.look(members, active)
        yield HostSample(
            start_ns,
            now_ns,
            cpu_limit_cores=use.limit_cores,
            cpus=_count_cpus({pid, *(process.pid for process in active.values())}),
            cpu_ns=tree_cpu_ns if use.cpu_ns is None else use.cpu_ns,
            periods=use.throttling.periods if use.throttling else None,
            throttled_periods=use.throttling.throttled_periods if use.throttling else None,
            throttled_ns=use.throttling.throttled_ns if use.throttling else None,
            throttled_before_pct=self._throttled_before_pct,
            tracer_cpu_ns=tracer_cpu_ns if use.shared_ran_out else 0,
            run_queue_ns=run_queue_ns if whole else None,
            thread_count=sum(change.thread_count for change in changes.values()) if whole else None,
            disk_read_bytes=sum(each.read_bytes for each in spent) if io_known else None,
            disk_written_bytes=sum(each.written_bytes for each in spent) if io_known else None,
            network_received_bytes=received_bytes,
            network_sent_bytes=sent_bytes,
            host_network=self._host_network,
            shm_used_bytes=shm_used_bytes,
            shm_total_bytes=shm_total_bytes,
            processes=tuple(_process_loads(active, changes, threads)),
            programs=_program_loads(active, changes),
        )

    def close(self) -> None:
        self._files.close()

    def _read_traffic(self, pid: int) -> tuple[int, int] | tuple[None, None]:
        """By interface, because on a node's network they come and go."""
        if not (table := read_proc(pid, "net/dev")):
            return None, None
        before, self._traffic = self._traffic, network.parse_traffic(table)
        pairs = [(now, before[name]) for name, now in self._traffic.items() if name in before]
        received, sent = (sum(max(0, now[way] - then[way]) for now, then in pairs) for way in (0, 1))
        return received, sent


def _followed(processes: Sequence[ProcessStatus], active: Mapping[int, ProcessStatus]) -> dict[int, ProcessStatus]:
    by_pid = {process.pid: process for process in (*active.values(), *processes)}
    return dict(itertools.islice(by_pid.items(), MAX_PROCESSES))


def _cpu_with_children_ns(change: Member) -> int:
    return change.cpu_ns + change.inherited.children_cpu_ns


def _count_cpus(pids: Collection[int]) -> int | None:
    """Ranks are often pinned to a few CPUs each."""
    try:
        return len(set().union(*map(os.sched_getaffinity, pids)))
    except OSError:
        return None


def _process_loads(
    active: Mapping[int, ProcessStatus], changes: Mapping[int, Member], threads: Mapping[int, tuple[ThreadLoad, ...]]
) -> Iterator[ProcessLoad]:
    workers: dict[int, list[Member]] = {process.pid: [] for process in active.values()}
    for pid in changes.keys() - workers.keys():
        if (owner := nearest_ancestor(pid, changes, workers)) is not None:
            workers[owner].append(changes[pid])
    for id, process in active.items():
        if change := changes.get(process.pid):
            own = workers[process.pid]
            workers_cpu_ns = change.inherited.children_cpu_ns + sum(map(_cpu_with_children_ns, own))
            yield ProcessLoad(id, change.cpu_ns, change.thread_count, threads[id], len(own), workers_cpu_ns)


def _program_loads(active: Mapping[int, ProcessStatus], changes: Mapping[int, Member]) -> tuple[ProgramLoad, ...]:
    counts: Counter[str] = Counter()
    cpu_ns: Counter[str] = Counter()
    for pid in changes.keys() - {process.pid for process in active.values()}:
        counts[changes[pid].name] += 1
        cpu_ns[changes[pid].name] += _cpu_with_children_ns(changes[pid])
    return tuple(ProgramLoad(name, counts[name], ns) for name, ns in cpu_ns.most_common(_MAX_PROGRAMS) if ns)
