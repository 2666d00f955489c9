"""Samples the traced processes and their workers, from a thread of its own and one process at a time."""

import contextlib
import logging
import random
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kubectl_gpudebug.agent.blind_spot_updates import BlindSpotUpdates
from kubectl_gpudebug.agent.cgroup import find_cgroup
from kubectl_gpudebug.agent.discovery import Incarnation, ProcessStatus
from kubectl_gpudebug.agent.proc import read_proc
from kubectl_gpudebug.agent.stacks.reader import Reader
from kubectl_gpudebug.agent.stacks.source_lines import SourceLines
from kubectl_gpudebug.agent.stacks.spy import Spy, SpyError, find_py_spy
from kubectl_gpudebug.agent.stacks.turns import STALLING_SHARE, Subject, is_like, workers_of
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.stacks import StackSamples, WorkerStacks
from kubectl_gpudebug.records.totals import Interval

_SHARE_OF_CAP, _MOST_CORES = 0.35, 0.15
# An explain needs many samples soon. A long trace gathers them anyway, so it gets a slower pace.
_EAGER_S, _EAGER_PAUSE_S, _STALLING_PAUSE_S, _LATER_PAUSE_S = 30.0, 0.08, 0.25, 0.5
# A running stack can change under the reader, so a single failure means nothing.
_FAILURES_TO_REPORT, _RETRY_S = 6, 5.0
_CLOSE_WAIT_S = 2.0
_MAX_MAPS_BYTES = 4 << 20
_INTERPRETER = re.compile(rb"/(?:lib)?python[\d.]*[a-z]?(?:\.so[\d.]*)?(?: \(deleted\))?\n")
_NO_PY_SPY = "No Python lines: py-spy is not installed. Install it with pip, or rebuild the debug image."

_log = logging.getLogger(__name__)


@dataclass
class _Watched:
    subject: Subject
    reader: Reader
    code_kb: int = -1
    is_python: bool = False
    failures: int = 0
    trouble: str = ""
    due_at: float = 0.0


class StackWatcher:
    def __init__(self, emit: Callable[[Record], None]) -> None:
        self._emit = emit
        self._spy = Spy(program) if (program := find_py_spy()) else None
        self._found: tuple[Mapping[int, ProcessStatus], Sequence[ProcessStatus]] = {}, ()
        self._intervals: deque[Interval] = deque(maxlen=16)
        self._watched: dict[int, _Watched] = {}
        self._helpers: set[Incarnation] = set()  # children that are no workers, such as a logger's service
        self._source = SourceLines(self._emit_while_open)
        self._spots = BlindSpotUpdates(emit)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="stacks", daemon=True)
        self._thread.start()

    def watch(self, processes: Mapping[int, ProcessStatus], everyone: Sequence[ProcessStatus] = ()) -> None:
        """The traced processes, by their ids, and all of the target's. Never blocks."""
        self._found = dict(processes), everyone

    def add_interval(self, interval: Interval) -> None:
        self._intervals.append(interval)

    def close(self) -> None:
        self._closed.set()
        if self._spy:
            self._spy.cancel()
        self._thread.join(_CLOSE_WAIT_S)

    def _emit_while_open(self, record: Record) -> None:
        if not self._closed.is_set():
            self._emit(record)

    def _run(self) -> None:
        slow_down_at, pause_s = time.monotonic() + _EAGER_S, 0.0
        # An even pace could keep step with the job, and see the same line every time.
        while not self._closed.wait(pause_s * random.uniform(0.5, 1.5)):
            own_cpu_s = time.thread_time()
            self._catch_up()
            self._sample_next()
            spent_s = time.thread_time() - own_cpu_s + (self._spy.take_cpu_s() if self._spy else 0)
            subjects = [watched.subject for watched in self._watched.values()]
            if time.monotonic() < slow_down_at or any(subject.unswept for subject in subjects):
                least_s = _EAGER_PAUSE_S
            else:
                stalling = any(each.stall_share >= STALLING_SHARE and not each.silent_ns for each in subjects)
                least_s = _STALLING_PAUSE_S if stalling else _LATER_PAUSE_S
            pause_s = max(least_s, spent_s / _allowed_cores())

    def _catch_up(self) -> None:
        processes, everyone = self._found
        workers = workers_of([status.pid for status in processes.values()], everyone)
        self._helpers &= {status.incarnation for status in everyone}
        self._watched = {
            id: self._watched.get(id) or _Watched(Subject(status), Reader(id, status))
            for id, status in processes.items()
        }
        for id, watched in self._watched.items():
            status = watched.subject.status = processes[id]
            if not watched.is_python and watched.code_kb != status.code_kb:
                watched.code_kb, watched.is_python = status.code_kb, _runs_python(status)
                _log.debug("stacks: process %d is %s", status.own_pid, "Python" if watched.is_python else "not Python")
            watched.subject.workers = workers[status.pid] if watched.is_python else []
        while self._intervals:
            for totals in self._intervals.popleft().processes:
                if totals.process in self._watched:
                    self._watched[totals.process].subject.add(totals)

    def _sample_next(self) -> None:
        now = time.monotonic()
        for id, watched in self._watched.items():
            if self._spy and watched.subject.worker_turns and (worker := watched.subject.take_worker(self._helpers)):
                self._sample_worker(self._spy, id, watched.subject, worker)
                return
        due = [w for w in self._watched.values() if w.due_at <= now and (w.is_python or w.subject.callers)]
        if not due:
            return
        watched = max(due, key=lambda each: (now - each.subject.sampled_at) * each.subject.weight)
        watched.subject.sampled_at = now
        if not watched.is_python:
            self._emit(watched.reader.read_native(watched.subject.callers))
        elif self._spy:
            self._sample(self._spy, watched)
        else:
            self._spots.note("stacks", _NO_PY_SPY)

    def _sample(self, spy: Spy, watched: _Watched) -> None:
        status = watched.subject.status
        try:
            sample = watched.reader.read_python(spy, watched.subject.callers)
        except SpyError as error:
            watched.failures += 1
            _log.debug("stacks: py-spy failed on process %d: %s", status.own_pid, error)
            if watched.failures >= _FAILURES_TO_REPORT and read_proc(status.pid, "cmdline", 1):
                watched.trouble = f"No Python lines for process {status.own_pid}: {error}."
        else:
            watched.failures, watched.trouble = 0, ""
            watched.subject.note(sample)
            self._emit(sample)
            self._look_up_source(status, sample)
        watched.due_at = time.monotonic() + (_RETRY_S if watched.trouble else 0)
        if not self._closed.is_set():
            self._spots.note("stacks", next((each.trouble for each in self._watched.values() if each.trouble), ""))

    def _sample_worker(self, spy: Spy, process: int, parent: Subject, worker: ProcessStatus) -> None:
        if not (worker.forked or _runs_python(worker)):
            self._helpers.add(worker.incarnation)
            return
        try:
            sample = Reader(process, worker).read_python(spy)
        except SpyError as error:  # workers come and go
            _log.debug("stacks: py-spy failed on worker %d: %s", worker.own_pid, error)
            return
        if not worker.forked and not any(each.function.endswith("_bootstrap") for each in sample.threads[0].frames):
            self._helpers.add(worker.incarnation)
        alike = sum(is_like(worker, each) for each in parent.workers)
        self._emit(WorkerStacks(worker.own_pid, sample, len(parent.workers), alike))
        self._look_up_source(parent.status, sample)

    def _look_up_source(self, status: ProcessStatus, sample: StackSamples) -> None:
        for thread in sample.threads:
            self._source.look_up(status, thread.frames)


def _runs_python(status: ProcessStatus) -> bool:
    return bool(_INTERPRETER.search(read_proc(status.pid, "maps", _MAX_MAPS_BYTES)))


def _allowed_cores() -> float:
    """py-spy runs under the guard's cap, most of which the tracer needs."""
    with contextlib.suppress(OSError):
        if (cgroup := find_cgroup("cpu")) and (cores := cgroup.cpu_quota_cores()):
            return min(_MOST_CORES, cores * _SHARE_OF_CAP)
    return _MOST_CORES
