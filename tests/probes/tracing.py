"""Runs the real agent on a local process, as `attach --pid` does, and keeps what it sends."""

import sys
import textwrap
import threading
import time
from pathlib import Path

from kubectl_gpudebug.agent.address_space import AddressSpace
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import Process, Target, TraceStart
from kubectl_gpudebug.session.client import Session
from kubectl_gpudebug.session.local import PipeChannel
from tests.bed.host import wait_for

AGENT = [sys.executable, "-m", "kubectl_gpudebug.agent"]


def agent_after(code):
    """The agent's command, with this code run first."""
    return [sys.executable, "-c", f"{textwrap.dedent(code)}\nfrom kubectl_gpudebug.agent.__main__ import main; main()"]


def agent_that_believes(**platform):
    """The agent's command, on a machine that reports another `release` or `machine`."""
    return agent_after(
        "import platform\n" + "\n".join(f"platform.{name} = lambda: {value!r}" for name, value in platform.items())
    )


class Trace:
    """Live inside its `with` block, and complete after it. It traces without pauses unless told otherwise."""

    def __init__(self, pid, agent=AGENT, *, keep_events=True, **request):
        self.records = []
        self.intervals_at_s = []  # when each arrived
        self.reading = threading.Event()  # clear it to play a client that has stopped reading
        self.reading.set()
        self.channel = PipeChannel(agent)
        self._keep_events = keep_events
        request = TraceRequest(pid=pid, **{"max_overhead_pct": 100.0} | request)
        self._session = Session(self.channel, Target(pid=pid), request)
        self._reader = threading.Thread(target=self._read, daemon=True)

    def __enter__(self):
        self._session.__enter__()
        self._reader.start()
        self.wait(lambda: self.all(TraceStart), "the start")
        return self

    def __exit__(self, *_):
        self.reading.set()
        self._session.stop()
        self._reader.join()
        self._session.__exit__()

    def _read(self):
        for record in self._session:
            if self._keep_events or not isinstance(record, EventBatch):
                self.records.append(record)
            if isinstance(record, Interval):
                self.intervals_at_s.append(time.monotonic())
            self.reading.wait()

    def all(self, kind):
        return [record for record in self.records[:] if isinstance(record, kind)]

    def wait(self, condition, what):
        return wait_for(condition, what, timeout_s=60, interval_s=0.05)

    def wait_intervals(self, count=2):
        """After two, the agent has read the totals of every call that had returned."""
        wanted = len(self.all(Interval)) + count
        self.wait(lambda: len(self.all(Interval)) >= wanted, "the next intervals")

    def wait_traced(self, pid):
        def traced():
            ids = {process.id for process in self.all(Process) if process.pid == pid}
            last = [totals for interval in self.all(Interval)[-1:] for totals in interval.processes]
            return any(totals.process in ids and totals.traced_ns for totals in last)

        self.wait(traced, f"process {pid} to be traced")

    @property
    def summary(self):
        return summarize(self.records[:])

    @property
    def calls(self):
        return {call.api: call.count for call in self.summary.calls}

    @property
    def kernels(self):
        return {kernel.name: kernel.count for kernel in self.summary.kernels}

    def events(self, api):
        apis = self.all(TraceStart)[0].apis
        return [event for batch in self.all(EventBatch) for event in batch if apis[event.api].name == api]

    def blind_spot(self, words):
        return next((spot for spot in self.summary.blind_spots if words in spot), None)


def patched_offsets(pid, library_name):
    """The offsets at which a library's code in a process differs from its file: its breakpoints."""
    mapping = next(file for file in AddressSpace(pid).code_files() if file.file_name.startswith(library_name))
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        memory.seek(mapping.start)
        loaded = memory.read(mapping.end - mapping.start)
    stored = Path(f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}").read_bytes()[mapping.offset :]
    if stored.startswith(loaded):
        return []
    return [mapping.offset + at for at, (one, other) in enumerate(zip(loaded, stored, strict=False)) if one != other]
