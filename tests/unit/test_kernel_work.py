import pytest

from kubectl_gpudebug.analysis.summarize import summarize
from tests.unit import traces
from tests.unit.queued_job import FREE, UPLOAD, Job, records


@pytest.mark.parametrize(("name", "count"), [("nvjet_tst_128x256_64x4", 20), ("ncclDevKernel_AllReduce_Sum", 40)])
def test_long_kernels_of_small_grids_hide_a_gap_even_if_their_name_comes_late(name, count):
    def step(job):
        job.copy(UPLOAD, 1 << 20)
        job.launch(10, 1000, pause_us=40, handle=1)
        job.launch(30_000 / count, count, handle=2, threads=30_000)
        job.work(20_000)

    job = Job(step)
    traced = list(records(job))
    traced.insert(len(traced) // 2, traces.name(2, name))
    summary = summarize(traced)

    assert summary.time.host_stall_pct == pytest.approx(job.stall_pct, abs=5)
    assert [finding.id for finding in summary.findings] == ["launch-bound"]


def test_a_free_that_waits_for_the_device_empties_the_queue():
    def step(job):
        job.launch(10, 1000, pause_us=40, threads=10_000)
        job.launch(10, threads=100_000_000)
        job.launch(5000)
        job.wait(FREE)
        job.work(30_000)

    job = Job(step)
    assert summarize(records(job)).time.host_stall_pct == pytest.approx(job.stall_pct, abs=2)
