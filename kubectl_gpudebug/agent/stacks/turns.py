"""Whose stacks to read next. A sample costs the same wherever it is taken, so samples go where the stalls are."""

import random
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from kubectl_gpudebug.agent.discovery import Incarnation, ProcessStatus
from kubectl_gpudebug.agent.stacks.thread_states import read_state
from kubectl_gpudebug.records.stacks import StackSamples
from kubectl_gpudebug.records.totals import ProcessTotals

STALLING_SHARE = 0.1
_LEAST_WEIGHT, _SILENT_WEIGHT = 0.1, 0.4
_SMOOTHING = 0.3
_STANDSTILL_NS = 1_500_000_000
_SWEPT_IN_A_TURN = 6
_MOST_STATES_READ = 32
_MAX_DEPTH, _MAX_CALLERS = 8, 16
_WAITS_FOR_OTHERS = re.compile(r"/(?:multiprocessing/|concurrent/futures/|queue\.py$|torch/utils/data/dataloader\.py$)")


@dataclass
class Subject:
    """A process that has probes."""

    status: ProcessStatus
    workers: list[ProcessStatus] = field(default_factory=list)
    callers: list[int] = field(default_factory=list)  # the threads that called CUDA, latest first
    stall_share: float = 0.0
    silent_ns: int = 0
    sampled_at: float = 0.0
    worker_turns: int = 0
    swept: set[Incarnation] = field(default_factory=set)  # the workers that were read since it fell silent

    def add(self, totals: ProcessTotals) -> None:
        self.callers = list(dict.fromkeys([*(each.tid for each in totals.threads), *self.callers]))[:_MAX_CALLERS]
        if totals.calls:
            self.silent_ns, self.swept = 0, set()
            share = min(1.0, totals.gap_ns / max(1, totals.traced_ns))
            self.stall_share += _SMOOTHING * (share - self.stall_share)
        else:
            self.silent_ns += totals.traced_ns

    @property
    def weight(self) -> float:
        """One that has never called may be a launcher as well as a rank that hangs."""
        return _LEAST_WEIGHT + max(self.stall_share, _SILENT_WEIGHT if self.silent_ns and self.callers else 0)

    @property
    def unswept(self) -> list[ProcessStatus]:
        """When nothing moves, every worker is read once."""
        stands_still = self.silent_ns >= _STANDSTILL_NS
        return [worker for worker in self.workers if worker.incarnation not in self.swept] if stands_still else []

    def note(self, sample: StackSamples) -> None:
        """Its workers get the next turn if it was waiting for another process."""
        own = [each for at, each in enumerate(sample.threads) if not at or each.tid in self.callers]
        waiting = (frame for thread in own if thread.state != "running" for frame in thread.frames[:8])
        waits = any(_WAITS_FOR_OTHERS.search(frame.file) for frame in waiting)
        self.worker_turns = min(_SWEPT_IN_A_TURN, len(self.unswept)) or int(waits)

    def take_worker(self, helpers: Collection[Incarnation]) -> ProcessStatus | None:
        """`helpers` are known to be no workers. One that waits on a pipe is probably out of work, so it comes last."""
        choices = self.unswept or [worker for worker in self.workers if worker.incarnation not in helpers]
        self.worker_turns = self.worker_turns - 1 if choices else 0
        some = random.sample(choices, min(len(choices), _MOST_STATES_READ))
        busy = (worker for worker in some if read_state(worker.pid, worker.pid).name != "pipe")
        if worker := next(busy, some[0] if some else None):
            self.swept.add(worker.incarnation)
        return worker


def is_like(worker: ProcessStatus, other: ProcessStatus) -> bool:
    """Workers of one pool were started in the same way, and have loaded about the same code."""
    same_start = (worker.parent_pid, worker.forked) == (other.parent_pid, other.forked)
    return same_start and worker.code_kb / 2 <= other.code_kb <= worker.code_kb * 2


def workers_of(pids: Collection[int], everyone: Iterable[ProcessStatus]) -> Mapping[int, list[ProcessStatus]]:
    """Each of the other processes, under its nearest ancestor among `pids`."""
    by_pid = {process.pid: process for process in everyone}
    workers: dict[int, list[ProcessStatus]] = {pid: [] for pid in pids}
    for process in (each for each in by_pid.values() if each.pid not in workers):
        ancestor = process.parent_pid
        for _ in range(_MAX_DEPTH):
            if ancestor not in workers and ancestor in by_pid:
                ancestor = by_pid[ancestor].parent_pid
        if ancestor in workers:
            workers[ancestor].append(process)
    return workers
