import pytest

from kubectl_gpudebug.analysis.breakdown.call_sample import MAX_RUNS, RUN_EVENTS, EventSample
from kubectl_gpudebug.analysis.model.time_split import TimeSplit
from kubectl_gpudebug.analysis.summarize import Fold, summarize
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.totals import CallTotals, Interval, ThreadTotals
from tests.unit import traces
from tests.unit.queued_job import APIS, MB, START, Job, records, training

STARVED = Job(training(load_ms=70, kernels=400, kernel_us=250, pause_us=195))
HEALTHY = Job(training())


def parts(time):
    return time.gpu_busy_pct, time.host_stall_pct, time.between_calls_pct


def pace(*jobs, **options):
    return summarize(records(*jobs, **options)).processes[0].pace


@pytest.mark.parametrize(
    ("load_ms", "kernel_us", "pause_us"),
    [(70, 250, 195), (70, 250, 5), (70, 600, 5), (70, 40, 200), (3, 20, 10), (0, 40, 200), (900, 500, 0)],
)
def test_only_the_idle_part_of_a_gap_is_a_stall(load_ms, kernel_us, pause_us):
    job = Job(training(load_ms, 200, kernel_us, pause_us), seconds=6)
    time = summarize(records(job)).time
    assert time.host_stall_pct == pytest.approx(job.stall_pct, abs=3)
    assert sum(parts(time)) == pytest.approx(100)


def test_a_gap_that_the_queue_hides_is_not_blamed_for_idle_time_elsewhere():
    def step(job):
        job.launch(4000, 10)
        job.work(30_000)
        job.read()
        job.launch(20, 300, pause_us=150)

    time = summarize(records(Job(step))).time
    assert time.host_stall_pct < 3
    assert time.between_calls_pct > 35


@pytest.mark.parametrize("options", [{"traced_every": 2}, {"events": False}])
def test_the_split_holds_with_part_of_the_time_traced_or_with_totals_alone(options):
    assert pace(STARVED, **options).time.host_stall_pct == pytest.approx(STARVED.stall_pct, abs=6)


def test_stalls_that_a_pause_in_the_tracing_cut_still_count():
    job = Job(training(load_ms=170, kernels=400, kernel_us=100, pause_us=250), seconds=10)
    assert pace(job, traced_every=2).time.host_stall_pct == pytest.approx(job.stall_pct, abs=6)


def test_time_that_was_not_traced_is_no_stall():
    assert pace(Job(training(kernels=500, kernel_us=50, pause_us=200)), traced_every=2).time.host_stall_pct < 1


def test_stalls_are_described_by_their_rate_length_and_upload():
    found = pace(STARVED)
    assert found.stalls_per_s == pytest.approx(6.6, abs=0.5)
    assert found.typical_stall_ns == pytest.approx(70e6, rel=0.01)
    assert found.upload_after_stall_bytes == 19 * MB
    assert pace(Job(training(load_ms=70, upload_mb=0))).upload_after_stall_bytes is None


def test_steps_are_found_among_layers_that_also_repeat():
    def step(job):
        job.copy(traces.UPLOAD, MB)
        for _ in range(12):
            job.launch(400, 10)
        job.read()

    job = Job(step)
    assert pace(job).steps_per_s == pytest.approx(job.steps / 4, rel=0.03)


def test_steps_are_unknown_when_nothing_recurs_or_no_single_call_was_seen():
    assert pace(Job(lambda job: job.launch(100, 1 + job.steps**3 * 37 % 101, pause_us=200))).steps_per_s is None
    assert pace(HEALTHY, events=False).steps_per_s is None


def test_without_nvml_the_split_is_unknown_but_a_gap_after_a_sync_is_surely_a_stall():
    def step(job):
        job.launch(500, 100)
        job.read()
        job.work(50_000)

    summary = summarize(records(Job(step), nvml=False))
    assert summary.time == TimeSplit()
    assert summary.processes[0].pace.least_stall_pct == pytest.approx(50, abs=2)
    assert pace(STARVED, nvml=False).least_stall_pct == 0


def test_without_return_probes_the_split_is_unknown():
    entered = traces.totals(calls=[CallTotals(traces.LAUNCH, 1000)])
    summary = summarize([traces.process(), START, GpuSample("GPU-0", 0, 50), traces.interval(0, entered)])
    assert summary.time == TimeSplit()


def test_a_process_that_makes_no_calls_stalls_its_gpu():
    summary = summarize([traces.process(), START, GpuSample("GPU-0", 0, 0), traces.interval(0, traces.totals())])
    assert parts(summary.time) == (0, 100, 0)


def test_the_overall_split_is_the_least_busy_gpus_and_an_unused_one_does_not_count():
    summary = summarize([GpuSample("GPU-9", 0, 0), *records(HEALTHY, STARVED)])
    times = {gpu.uuid: gpu.time for gpu in summary.gpus}
    assert summary.time == times["GPU-1"] == summary.processes[1].pace.time
    assert times["GPU-0"].gpu_busy_pct > 95


def test_a_process_has_no_split_when_its_gpu_is_unknown_and_the_gpus_differ():
    summary = summarize(records(HEALTHY, STARVED, pids_known=False))
    assert [process.pace.time for process in summary.processes] == [TimeSplit(), TimeSplit()]
    assert pace(STARVED, pids_known=False).time == pace(STARVED).time


def test_a_threads_shares_sum_to_100_and_include_the_call_that_it_is_in():
    thread = ThreadTotals(7, 10, launch_ns=50_000_000, waiting_in=traces.SYNC, waiting_ns=200_000_000)
    totals = traces.totals(calls=[traces.timed(traces.LAUNCH, (10, 5_000_000))], threads=[thread])
    (found,) = summarize([traces.process(), START, traces.interval(0, totals)]).processes[0].pace.threads
    assert (found.launch_pct, found.sync_pct, found.outside_pct, found.calls_per_s) == (10, 40, 50, 20)


def test_the_figures_do_not_depend_on_how_often_they_were_asked_for():
    fold, trace = Fold(), list(records(Job(training(load_ms=20, kernels=30, kernel_us=400), seconds=12)))
    for record in trace:
        fold.add(record)
        if isinstance(record, Interval):
            fold.summary()
    assert fold.summary() == summarize(trace)


def test_the_sample_stays_bounded_and_spread_over_the_trace():
    sample = EventSample()
    for number in range(100):
        sample.add(traces.EventBatch(traces.batch(traces.event(start_ns=number)).packed * RUN_EVENTS))
    numbers = [run.stretches(1, APIS, {})[0].submissions[0].at_ns for run in sample.runs()]
    assert len(numbers) <= MAX_RUNS
    assert numbers == list(range(0, 100, 16))
