"""Python stacks of the traced processes, from a thread of its own and one process at a time."""

import contextlib
import logging
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kubectl_gpudebug.agent.blind_spot_updates import BlindSpotUpdates
from kubectl_gpudebug.agent.cgroup import find_cgroup
from kubectl_gpudebug.agent.discovery import ProcessStatus
from kubectl_gpudebug.agent.proc import read_proc
from kubectl_gpudebug.agent.stacks.parsing import parse
from kubectl_gpudebug.agent.stacks.spy import Spy, SpyError, find_py_spy
from kubectl_gpudebug.records.base import Record

_SHARE_OF_CAP, _MOST_CORES = 0.35, 0.15
# An explain needs many samples soon. A long trace gathers them anyway, so it gets a slower pace.
_EAGER_S, _EAGER_PAUSE_S, _LATER_PAUSE_S = 30.0, 0.08, 0.5
# A running stack can change under the reader, so a single failure means nothing.
_FAILURES_TO_REPORT, _RETRY_S = 6, 5.0
_CLOSE_WAIT_S = 2.0
_MAX_MAPS_BYTES = 4 << 20
_INTERPRETER = re.compile(rb"/(?:lib)?python[\d.]*[a-z]?(?:\.so[\d.]*)?(?: \(deleted\))?\n")
_NO_PY_SPY = "No Python lines: py-spy is not installed. Install it with pip, or rebuild the debug image."

_log = logging.getLogger(__name__)


@dataclass
class _Subject:
    code_kb: int = -1
    is_python: bool = False
    failures: int = 0
    trouble: str = ""
    due_at: float = 0.0


class StackWatcher:
    def __init__(self, emit: Callable[[Record], None]) -> None:
        self._emit = emit
        self._spy = Spy(program) if (program := find_py_spy()) else None
        self._processes: Mapping[int, ProcessStatus] = {}
        self._subjects: dict[int, _Subject] = {}
        self._spots = BlindSpotUpdates(emit)
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="stacks", daemon=True)
        self._thread.start()

    def watch(self, processes: Mapping[int, ProcessStatus]) -> None:
        """The traced processes, by their ids. Never blocks."""
        self._processes = dict(processes)

    def close(self) -> None:
        self._closed.set()
        if self._spy:
            self._spy.cancel()
        self._thread.join(_CLOSE_WAIT_S)

    def _run(self) -> None:
        slow_down_at, pause_s = time.monotonic() + _EAGER_S, 0.0
        # An even pace could keep step with the job, and see the same line every time.
        while not self._closed.wait(pause_s * random.uniform(0.5, 1.5)):
            own_cpu_s = time.thread_time()
            spy_cpu_s = self._sample_next()
            least_s = _EAGER_PAUSE_S if time.monotonic() < slow_down_at else _LATER_PAUSE_S
            pause_s = max(least_s, (spy_cpu_s + time.thread_time() - own_cpu_s) / _allowed_cores())

    def _sample_next(self) -> float:
        """Gives the CPU time that py-spy took."""
        processes, now = self._processes, time.monotonic()
        self._subjects = {process: self._subjects.get(process) or _Subject() for process in processes}
        for process, subject in sorted(self._subjects.items(), key=lambda item: item[1].due_at):
            status = processes[process]
            if not subject.is_python and subject.code_kb != status.code_kb:
                subject.code_kb = status.code_kb
                subject.is_python = bool(_INTERPRETER.search(read_proc(status.pid, "maps", _MAX_MAPS_BYTES)))
                _log.debug("stacks: process %d is %s", status.own_pid, "Python" if subject.is_python else "not Python")
            if subject.is_python and subject.due_at <= now:
                if self._spy is None:
                    self._spots.note("stacks", _NO_PY_SPY)
                    break
                self._sample(self._spy, process, status, subject)
                return self._spy.cpu_s
        return 0.0

    def _sample(self, spy: Spy, process: int, status: ProcessStatus, subject: _Subject) -> None:
        try:
            samples = parse(spy.dump(status.pid), process, status.own_pid)
        except SpyError as error:
            subject.failures += 1
            _log.debug("stacks: py-spy failed on process %d: %s", status.own_pid, error)
            if subject.failures >= _FAILURES_TO_REPORT and read_proc(status.pid, "cmdline", 1):
                subject.trouble = f"No Python lines for process {status.own_pid}: {error}."
        else:
            subject.failures, subject.trouble = 0, ""
            self._emit(samples)
        subject.due_at = time.monotonic() + (_RETRY_S if subject.trouble else 0)
        if not self._closed.is_set():
            self._spots.note("stacks", next((each.trouble for each in self._subjects.values() if each.trouble), ""))


def _allowed_cores() -> float:
    """py-spy runs under the guard's cap, most of which the tracer needs."""
    with contextlib.suppress(OSError):
        if (cgroup := find_cgroup("cpu")) and (cores := cgroup.cpu_quota_cores()):
            return min(_MOST_CORES, cores * _SHARE_OF_CAP)
    return _MOST_CORES
