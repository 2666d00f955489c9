"""A pod whose loaders fork workers by the thousand, which released agents list."""

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate import gpu_sharing, processes
from kubectl_gpudebug.analysis.job.totals import add_up
from kubectl_gpudebug.analysis.summarize import Fold, summarize
from kubectl_gpudebug.records.gpu import GpuProcess, GpuSample
from kubectl_gpudebug.records.host import HostSample, ProcessLoad
from kubectl_gpudebug.records.trace import ProcessExit
from tests.unit import queued_job as q
from tests.unit import traces as t
from tests.unit.scrapes import Node

GIB = 1 << 30
NEIGHBOUR = GpuProcess(9, 8 * GIB, 30)


def forking(intervals=20, workers=100):
    yield from (t.TARGET, t.start(), t.process())
    for number in range(intervals):
        ids = range(2 + number * workers, 2 + (number + 1) * workers)
        yield from map(t.process, ids)
        yield GpuSample("GPU-0", 0, 90, 10 * GIB, processes=(GpuProcess(41, 2 * GIB, 60), NEIGHBOUR))
        yield t.interval(number, t.launches(h1=100), *(t.totals(id, id % 2 * t.HALF // 4) for id in ids))
        yield from (ProcessExit(id, 0) for id in ids)


def folded(records):
    fold = Fold()
    for record in records:
        fold.add(record)
    return fold


def test_workers_that_never_call_change_no_figure():
    fold = folded(forking())
    summary = fold.summary()
    node = Node()
    node.trace(forking())

    assert (summary.tracer.coverage_pct, summary.calls[0].estimated_count) == (100, None)
    assert fold.window([t.interval(20, t.launches(h1=1), t.totals(5000, 0))]).coverage_pct == 100
    assert {span.coverage for span in fold.timeline.spans} == {1}
    assert (node.scrape().value("tracer_coverage_ratio"), node.scrape().value("cuda_processes")) == (1, 1)
    (gpu,) = summary.gpus
    assert (gpu.own_utilization_pct, gpu.others_utilization_pct, gpu.others_memory_bytes) == (60, 30, 8 * GIB)
    assert not [text for text in summary.blind_spots if "not listed" in text]


def test_traced_workers_do_not_stand_in_for_a_caller_that_is_paused():
    window = folded(forking(2, 1)).window([t.interval(2, t.totals(1, 0), t.totals(7))])

    assert (window.coverage_pct, window.tables.calls) == (0, None)


def test_a_process_that_holds_the_gpu_and_was_never_traced_lowers_coverage():
    sample = GpuSample("GPU-0", 0, processes=(GpuProcess(41), GpuProcess(42)))
    interval = t.interval(0, t.launches(h1=5), t.totals(2, 0), t.totals(3, 0))
    records = [t.start(), *map(t.process, (1, 2, 3)), sample, interval]
    node = Node()
    node.trace(records)

    assert (summarize(records).tracer.coverage_pct, node.scrape().value("tracer_coverage_ratio")) == (50, 0.5)


def test_a_launcher_pod_does_not_set_the_coverage_of_its_job():
    launcher = summarize([t.start(), t.interval(0, t.totals(1, t.HALF // 5))])

    assert add_up("ml", [launcher, summarize(t.training(2))]).tracer.coverage_pct == 100
    assert add_up("ml", [launcher]).tracer.coverage_pct == 20


def test_own_and_others_load_outlast_any_number_of_processes_on_the_gpu(monkeypatch):
    monkeypatch.setitem(processes.MAX_PROCESSES, "callers", 3)
    monkeypatch.setattr(gpu_sharing, "_MAX_PIDS", 8)
    records = [t.start()]
    for id in range(1, 40):
        listed = (GpuProcess(40 + id, 2 * GIB, 60), replace(NEIGHBOUR, pid=9000 + id))
        records += [t.process(id), *[GpuSample("GPU-0", 0, 90, 10 * GIB, processes=listed)] * 10]
        records += [t.interval(id, t.launches(id, h1=1)), ProcessExit(id, 0)]

    (gpu,) = summarize(records).gpus

    assert (gpu.own_utilization_pct, gpu.others_utilization_pct, gpu.others_memory_bytes) == (60, 30, 8 * GIB)


def test_the_monitor_lists_a_rank_that_came_after_many_workers():
    node = Node()
    node.trace([t.start(), *map(t.process, range(1, 31)), t.interval(0, t.launches(30, h1=1))])

    assert node.scrape().value("process_info", pid="70") == 1


def host_samples(counts, workers_cpu_ns):
    for number, count in enumerate(counts):
        load = ProcessLoad(1, t.HALF // 10, workers=count, workers_cpu_ns=workers_cpu_ns)
        yield HostSample(number * t.HALF, (number + 1) * t.HALF, processes=(load,))


@pytest.mark.parametrize(
    ("counts", "workers_cpu_ns", "workers", "said"),
    [
        ([16, 16, 0, 5, 32, 16, 0], t.HALF, 16, "16 worker processes used"),
        ([0, 0, 16, 0, 0], 0, 16, "16 worker processes used"),
        ([0, 0, 0], t.HALF, 0, "short-lived children"),
        ([0, 0, 0, 0, 2], 0, 0, "has no workers"),
    ],
    ids=["between epochs", "briefly", "never caught", "a passing command"],
)
def test_workers_are_counted_while_there_are_any(counts, workers_cpu_ns, workers, said):
    starved = q.Job(q.training(load_ms=70, kernels=10, kernel_us=5000))

    summary = summarize([*q.records(starved), *host_samples(counts, workers_cpu_ns)])

    assert summary.processes[0].host.workers == workers
    assert said in summary.findings[0].evidence[1]
