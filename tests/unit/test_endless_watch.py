"""Hours of a trace, in intervals far longer than the agent's so that they pass quickly."""

import pickle

import pytest

from kubectl_gpudebug.analysis.live.monitor_watch import MonitorWatch
from kubectl_gpudebug.records.gpu import Gpu, GpuProcess, GpuSample, Xid
from kubectl_gpudebug.records.totals import ErrorTotals, Interval
from kubectl_gpudebug.records.trace import ProcessExit
from tests.unit import traces as t

MINUTE_S, HOUR_S = 60, 3600


class Job:
    def __init__(self, step_s):
        self.watch = MonitorWatch()
        self.at_s, self._step_s = 0, step_s
        self.used_bytes = 10 << 30
        self.add(t.TARGET, Gpu("GPU-0", memory_total_bytes=80 << 30), t.start(), t.process())

    def add(self, *records):
        for record in records:
            self.watch.add(record)

    def run(self, seconds, leak_bytes_per_s=0, errors=(), beside=()):
        """Returns the findings that stand at the end."""
        step_ns = self._step_s * t.SECOND
        for _ in range(seconds // self._step_s):
            at_ns = t.EPOCH + self.at_s * t.SECOND
            self.at_s += self._step_s
            self.used_bytes += leak_bytes_per_s * self._step_s
            totals = t.totals(1, step_ns, step_ns, calls=[t.timed(t.LAUNCH, (500 * self._step_s, 4000))], errors=errors)
            sample = GpuSample("GPU-0", at_ns, 97, self.used_bytes, processes=(GpuProcess(41, self.used_bytes),))
            self.add(sample, Interval(at_ns, at_ns + step_ns, (totals, *beside)))
        return [finding.id for finding in self.watch.current.findings]


@pytest.mark.parametrize("before_s", [MINUTE_S, 9 * MINUTE_S, 14 * MINUTE_S, 31 * MINUTE_S])
@pytest.mark.parametrize("fault", ["xid", "error"])
def test_a_fault_stands_for_five_minutes_and_is_gone_after_sixteen(fault, before_s):
    job = Job(step_s=10)
    assert job.run(before_s) == []
    if fault == "xid":
        job.add(Xid("GPU-0", t.EPOCH, 48))
    else:
        job.run(10, errors=[ErrorTotals(t.LAUNCH, 700, "CUDA_ERROR_ILLEGAL_ADDRESS", 1)])
    assert job.run(5 * MINUTE_S) == ["cuda-errors"]
    assert job.run(11 * MINUTE_S) == []


@pytest.mark.parametrize(("mib_an_hour", "hours"), [(120, 3), (10, 24)])
def test_a_leak_too_slow_for_a_quarter_of_an_hour_is_found_and_clears_when_freed(mib_an_hour, hours):
    job = Job(step_s=120)
    assert job.run(26 * HOUR_S) == []
    assert job.run(hours * HOUR_S, leak_bytes_per_s=(mib_an_hour << 20) // HOUR_S) == ["memory-growth"]
    job.used_bytes = 10 << 30
    assert job.run(30 * MINUTE_S) == []


def test_nothing_is_kept_of_processes_that_came_and_went():
    job = Job(step_s=10)
    job.run(20 * MINUTE_S)
    before = len(pickle.dumps(job.watch))
    for id in range(2, 202):
        job.add(t.process(id), t.name(1, f"early_{id}", id))
        if id % 10 == 0:
            job.run(10, beside=[t.launches(id, h1=5)])
        job.add(ProcessExit(id, t.EPOCH), t.name(2, f"late_{id}", id))
    job.run(40 * MINUTE_S - 200)
    kept = pickle.dumps(job.watch)
    assert b"early_" not in kept
    assert b"late_" not in kept
    assert len(kept) < 1.5 * before
