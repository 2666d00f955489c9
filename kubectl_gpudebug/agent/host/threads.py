"""Threads' CPU and run-queue time, at a fixed cost however many threads there are."""

import heapq
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from kubectl_gpudebug.agent.discovery import ProcessStatus
from kubectl_gpudebug.agent.proc import TICK_NS, list_tids, read_own_tid, read_proc, read_stat
from kubectl_gpudebug.records.host import ThreadLoad

VISITS_PER_SAMPLE = 192
MAX_THREADS = 16_384

_LISTED_PER_PROCESS = 8
_LISTED_IN_ALL = 64
_BUSY_CORES = 0.05


@dataclass(slots=True)
class _Thread:
    own_tid: int | None = None
    visited_ns: int | None = None
    cpu_ns: int = 0
    run_queue_ns: int | None = 0
    cpu_cores: float = 0.0  # these two are between the last two visits
    run_queue_cores: float = 0.0
    calls_cuda: bool = False


class Threads:
    """Visits the threads in rounds, so a round of many threads takes several samples."""

    def __init__(self, processes: Collection[ProcessStatus], now_ns: int) -> None:
        self._by_pid: dict[int, dict[int, _Thread]] = {}
        self._ahead: list[tuple[ProcessStatus, int]] = []
        self._round_ns: int | None = None
        self._rounds = 0
        self._waited_ns = 0
        self._complete = True
        self.advance(processes, now_ns)

    def advance(self, processes: Collection[ProcessStatus], now_ns: int) -> int | None:
        """The run-queue time found since the last call. Unknown until each thread has been visited once."""
        if not self._ahead:
            self._begin_round(processes, now_ns)
        for _ in range(min(VISITS_PER_SAMPLE, len(self._ahead))):
            self._visit(*self._ahead.pop(), now_ns)
        waited_ns, self._waited_ns = self._waited_ns, 0
        return waited_ns if self._rounds > 1 and self._complete else None

    def worth_a_look(
        self, processes: Mapping[int, ProcessStatus], callers: Mapping[int, Collection[int]], start_ns: int, end_ns: int
    ) -> dict[int, tuple[ThreadLoad, ...]]:
        """By process id, as are `callers`: the threads that called CUDA, as their container sees them."""
        share = max(1, min(_LISTED_PER_PROCESS, _LISTED_IN_ALL // max(1, len(processes))))
        return {
            id: tuple(self._loads(process, self._choose(process.pid, callers.get(id, ()), share), start_ns, end_ns))
            for id, process in processes.items()
        }

    def _choose(self, pid: int, callers: Collection[int], count: int) -> list[int]:
        ranked = []
        for tid, thread in self._by_pid.get(pid, {}).items():
            if (thread.own_tid or tid) in callers:
                thread.calls_cuda = True
            if tid == pid or thread.calls_cuda or thread.cpu_cores >= _BUSY_CORES:
                ranked.append((tid == pid, thread.calls_cuda, thread.cpu_cores, tid))
        return [tid for *_, tid in heapq.nlargest(count, ranked)]

    def _loads(self, process: ProcessStatus, tids: list[int], start_ns: int, end_ns: int) -> Iterator[ThreadLoad]:
        for tid in tids:
            thread = self._visit(process, tid, end_ns)
            name, stat = read_stat(process.pid, f"task/{tid}/stat")
            if stat and thread.own_tid:
                channel = read_proc(process.pid, f"task/{tid}/wchan", 128).decode(errors="replace")
                yield ThreadLoad(
                    thread.own_tid,
                    name,
                    stat[0].decode(),
                    None if channel in ("", "0") else channel,
                    round(thread.cpu_cores * (end_ns - start_ns)),
                    None if thread.run_queue_ns is None else round(thread.run_queue_cores * (end_ns - start_ns)),
                )

    def _begin_round(self, processes: Collection[ProcessStatus], now_ns: int) -> None:
        before, self._by_pid = self._by_pid, {}
        born_after_ns = self._round_ns if self._complete else None
        for process in processes:
            known = before.get(process.pid, {})
            tids = list_tids(process.pid)[: MAX_THREADS - len(self._ahead)]
            self._by_pid[process.pid] = {tid: known.get(tid) or _Thread(visited_ns=born_after_ns) for tid in tids}
            self._ahead += [(process, tid) for tid in tids]
        self._ahead.reverse()
        self._complete = len(self._ahead) < MAX_THREADS
        self._round_ns = now_ns
        self._rounds += 1

    def _visit(self, process: ProcessStatus, tid: int, now_ns: int) -> _Thread:
        thread = self._by_pid[process.pid][tid]
        if thread.visited_ns == now_ns or (times := _read_times(process.pid, tid)) is None:
            return thread
        cpu_ns, run_queue_ns = times
        if thread.visited_ns is not None:
            waited_ns = max(0, (run_queue_ns or 0) - (thread.run_queue_ns or 0))
            self._waited_ns += waited_ns
            thread.cpu_cores = min(1.0, max(0, cpu_ns - thread.cpu_ns) / (now_ns - thread.visited_ns))
            thread.run_queue_cores = min(1.0, waited_ns / (now_ns - thread.visited_ns))
        self._complete &= run_queue_ns is not None or not cpu_ns
        thread.own_tid = thread.own_tid or _own_tid(process, tid)
        thread.visited_ns, thread.cpu_ns, thread.run_queue_ns = now_ns, cpu_ns, run_queue_ns
        return thread


def _own_tid(process: ProcessStatus, tid: int) -> int | None:
    return tid if process.own_pid == process.pid else read_own_tid(process.pid, tid)


def _read_times(pid: int, tid: int) -> tuple[int, int | None] | None:
    """Time on a CPU and time waiting for one. A kernel that keeps no scheduler statistics tells only the first."""
    fields = [int(field) for field in read_proc(pid, f"task/{tid}/schedstat", 128).split()]
    if any(fields):
        return fields[0], fields[1]
    _, stat = read_stat(pid, f"task/{tid}/stat")
    return ((int(stat[11]) + int(stat[12])) * TICK_NS, None) if stat else None
