"""A queued job whose stalls are sampled, as the agent would sample them."""

from bisect import bisect_right
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.host import HostSample, Origin, ProcessLoad
from kubectl_gpudebug.records.stacks import Frame, SourceLine, StackSamples, ThreadStack, WorkerStacks
from kubectl_gpudebug.records.totals import Interval
from tests.unit import queued_job
from tests.unit.python_stacks import LIB, SITE
from tests.unit.traces import EPOCH, HALF, TARGET, UPLOAD

SAMPLE_EVERY_NS = 97_000_000
LOOP = "/app/train.py:20:main"


def frames(*places):
    """Each is `file:line:function`, innermost first. A library's path may begin with `site/` or `lib/`."""
    roots = {"site": SITE, "lib": LIB}

    def frame(file, line, function):
        root, _, rest = file.partition("/")
        return Frame(f"{roots[root]}/{rest}" if root in roots else file, int(line), function)

    return tuple(frame(*place.split(":")) for place in places)


def thread(*places, state="running", name="MainThread", tid=41, **fields):
    return ThreadStack(tid, frames(*places), name=name, state=state, **{"holds_gil": state == "running"} | fields)


class Pause(NamedTuple):
    ms: float
    threads: tuple
    every: int = 1  # steps
    collecting: bool = False
    worker: ThreadStack | None = None
    written_mb_per_s: int = 0
    hidden: bool = False  # it comes just after the launches, while the GPU works


def pause(ms, *threads, **fields):
    return Pause(ms, threads, **fields)


class SampledJob(queued_job.Job):
    """Each step uploads, gives the GPU 50 ms of work, reads the loss and then pauses."""

    def __init__(self, *pauses, seconds=15, loop=(LOOP,), beside=(), read_back_mb=0):
        self.spans = []
        self.working = Pause(0, (thread(*loop, state="sleep"), *beside))

        def take(each):
            if self.steps % each.every == each.every - 1:
                self.spans.append((self.now_ns, self.now_ns + each.ms * 1e6, each))
                self.work(each.ms * 1000)

        def step(job):
            job.copy(UPLOAD, queued_job.MB)
            job.launch(1000, 50)
            for each in pauses:
                if each.hidden:
                    take(each)
            job.copy(queued_job.DOWNLOAD, max(4, read_back_mb * queued_job.MB))
            job.wait(queued_job.SYNC)
            for each in pauses:
                if not each.hidden:
                    take(each)

        super().__init__(step, seconds)

    def doing_at(self, at_ns):
        at = bisect_right(self.spans, at_ns, key=lambda span: span[0]) - 1
        return self.spans[at][2] if at >= 0 and at_ns < self.spans[at][1] else self.working


def sampled_records(*jobs, source=None, workers=0, target=TARGET, executable="/usr/bin/python3", **host):
    """Several jobs take turns at being sampled. `source` has the text of lines, by `file:line`."""
    yield target
    for place, text in (source or {}).items():
        yield SourceLine(place.partition(":")[0], int(place.partition(":")[2]), text)
    yield from (Origin(id, executable) for id in range(1, len(jobs) + 1))
    turn = 0
    for record in queued_job.records(*jobs):
        while isinstance(record, Interval) and EPOCH + (at_ns := (turn + 1) * SAMPLE_EVERY_NS) < record.end_ns:
            id, turn = turn % len(jobs) + 1, turn + 1
            doing = jobs[id - 1].doing_at(at_ns)
            threads = tuple(replace(each, at_ns=EPOCH + at_ns) for each in doing.threads)
            yield StackSamples(id, EPOCH + at_ns, threads, collecting=doing.collecting, states_at_ns=EPOCH + at_ns)
            if doing.worker:
                yield WorkerStacks(100, StackSamples(id, EPOCH + at_ns, (doing.worker,)), workers, workers)
        if isinstance(record, Interval):
            written_bytes = jobs[0].doing_at(record.start_ns - EPOCH + HALF // 2).written_mb_per_s << 19
            loads = tuple(ProcessLoad(id, HALF // 2, workers=workers) for id in range(1, len(jobs) + 1))
            figures = {"cpus": 16, "disk_read_bytes": 0, "disk_written_bytes": written_bytes} | host
            yield HostSample(record.start_ns, record.end_ns, processes=loads, **figures)
        yield record


def explained(*jobs, **options):
    return summarize(sampled_records(*jobs, **options))
