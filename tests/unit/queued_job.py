"""A job on a GPU with a queue, as the records that tracing it would give, beside the truth that they leave out."""

from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.events import EventFlag
from kubectl_gpudebug.records.gpu import GpuProcess, GpuSample
from kubectl_gpudebug.records.totals import CallTotals, CopyTotals, ThreadTotals
from kubectl_gpudebug.records.trace import TraceStart
from tests.unit import traces
from tests.unit.traces import DOWNLOAD, EPOCH, HALF, LAUNCH, SYNC, UPLOAD

APIS = (
    *traces.APIS,
    Api("cuGraphLaunch", "graph", "driver"),
    Api("cuMemcpyPeerAsync", "copy", "driver"),
    Api("cuMemFree", "free", "driver"),
)
GRAPH, PEER, FREE = range(len(traces.APIS), len(APIS))
DIRECTIONS = {UPLOAD: "HtoD", DOWNLOAD: "DtoH", PEER: "PtoP"}
START = TraceStart(EPOCH, 0, "0.1.0", "6.12.0", "x86_64", "multi", True, APIS)
CALL_NS = 5000
MB = 1_000_000


class Call(NamedTuple):
    start_ns: int
    end_ns: int
    api: int
    subject: int = 0
    threads: int = 256_000
    pageable: bool = False


class Job:
    """Repeats `step(job)` for `seconds`."""

    def __init__(self, step, seconds=4.0):
        self.calls, self.kernels = [], []
        self.now_ns = self._done_ns = self._stalled_ns = 0
        self.steps = 0
        while self.now_ns < seconds * 1e9:
            step(self)
            self.steps += 1
        self.intervals = int(seconds * 2)

    @property
    def stall_pct(self):
        return 100 * self._stalled_ns / self.now_ns

    def work(self, us):
        self.now_ns += round(us * 1000)
        self._stalled_ns += max(0, min(us * 1000, self.now_ns - self._done_ns)) if us >= 1000 else 0

    def launch(self, us, count=1, pause_us=0, api=LAUNCH, handle=None, threads=256_000):
        for number in range(1, count + 1):
            self._call(api, handle or number, threads=threads)
            self.kernels.append(self._queue(us * 1000))
            self.work(pause_us)

    def copy(self, api, size_bytes, bytes_per_ns=25, pageable=False):
        self._queue(size_bytes / bytes_per_ns)
        self._call(api, size_bytes, waits=pageable, pageable=pageable)

    def read(self):
        self.copy(DOWNLOAD, 4)
        self._call(SYNC, 0, waits=True)

    def wait(self, api):
        self._call(api, 0, waits=True)

    def _queue(self, duration_ns):
        start_ns = max(self.now_ns, self._done_ns)
        self._done_ns = start_ns + round(duration_ns)
        return start_ns, self._done_ns

    def _call(self, api, subject, waits=False, pageable=False, threads=256_000):
        end_ns = max(self.now_ns, self._done_ns if waits else 0) + CALL_NS
        self.calls.append(Call(self.now_ns, end_ns, api, subject, threads, pageable))
        self.now_ns = end_ns


def records(*jobs, events=True, nvml=True, pids_known=True, traced_every=1, gpus=None):
    """Job N is process N + 1, on GPU N unless `gpus` says otherwise."""
    gpus = gpus or range(len(jobs))
    yield from (traces.process(id, rank=id - 1) for id in range(1, len(jobs) + 1))
    yield START
    for number in range(jobs[0].intervals):
        totals = []
        for id, job in enumerate(jobs, 1):
            calls = _returned_in(job, number, resumed=traced_every > 1) if number % traced_every == 0 else None
            if calls and events:
                yield traces.batch(*(_event(id, *each) for each in calls))
            totals.append(traces.totals(id, traced_ns=0) if calls is None else _totals(id, calls))
        for gpu in set(gpus) if nvml else ():
            users = {id: job for id, job in enumerate(jobs, 1) if gpus[id - 1] == gpu}
            listed = tuple(GpuProcess((40 if pids_known else 9000) + id) for id in users)
            busy_pct = min(100, sum(_busy_pct(job, number) for job in users.values()))
            yield GpuSample(f"GPU-{gpu}", EPOCH + number * HALF, busy_pct, processes=listed)
        yield traces.interval(number, *totals)


def _returned_in(job, number, resumed):
    """Each call with the gap before it, which is None for the first after a pause."""
    first, last = (bisect_left(job.calls, edge * HALF, key=lambda call: call.end_ns) for edge in (number, number + 1))
    calls = [(job.calls[at], max(0, job.calls[at].start_ns - job.calls[at - 1].end_ns)) for at in range(first, last)]
    return [(calls[0][0], None), *calls[1:]] if calls and resumed else calls


def _busy_pct(job, number):
    low, high = number * HALF, (number + 1) * HALF
    first, last = (bisect_left(job.kernels, edge, key=lambda span: span[1]) for edge in (low, high))
    return 100 * sum(max(0, min(high, end) - max(low, start)) for start, end in job.kernels[first : last + 1]) / HALF


def _event(process, call, gap_ns):
    times = {"start_ns": EPOCH + call.start_ns, "duration_ns": call.end_ns - call.start_ns}
    gap = {"flags": EventFlag.AFTER_PAUSE} if gap_ns is None else {"gap_us": gap_ns // 1000}
    direction = DIRECTIONS.get(call.api, "unknown")
    return traces.event(call.api, direction, process=process, subject=call.subject, grid_x=call.threads, **times, **gap)


def _totals(process, calls):
    counts, spent_ns, copied, copies = Counter(), Counter(), Counter(), Counter()
    for call, _ in calls:
        counts[call.api] += 1
        spent_ns[APIS[call.api].operation] += call.end_ns - call.start_ns
        if call.api in DIRECTIONS:
            kind = DIRECTIONS[call.api], "pageable" if call.pageable else "pinned"
            copies[kind] += 1
            copied[kind] += call.subject
    gaps_ns = [gap_ns for _, gap_ns in calls if gap_ns and gap_ns >= 1_000_000]
    thread = ThreadTotals(41, len(calls), spent_ns["launch"] + spent_ns["graph"], spent_ns["copy"], spent_ns["sync"])
    return traces.ProcessTotals(
        process,
        HALF,
        HALF,
        calls=tuple(CallTotals(api, count, histogram=((80, count),)) for api, count in counts.items()),
        copies=tuple(CopyTotals(kind[0], count, copied[kind], host_memory=kind[1]) for kind, count in copies.items()),
        threads=(thread,) if calls else (),
        gap_count=len(gaps_ns),
        gap_ns=sum(gaps_ns),
    )


def training(load_ms=0, kernels=100, kernel_us=500, pause_us=0, upload_mb=19, **upload):
    """A step that reads its loss only at the start of the next, so the queue drains while the loader works."""

    def step(job):
        job.work(load_ms * 1000)
        job.read()
        if upload_mb:
            job.copy(upload.get("api", UPLOAD), upload_mb * MB, upload.get("speed", 25), upload.get("pageable", False))
        job.launch(kernel_us, kernels, pause_us)

    return step
