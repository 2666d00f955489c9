"""What is measured in a profile, and what the rules make of it."""

import json

import pytest

from kubectl_gpudebug.analysis.comparison.answer import compare_summaries
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.text.kernel_names import kernel_label
from tests.score.board import score
from tests.unit import queued_job
from tests.unit.in_process import gpu_debug
from tests.unit.profiled_job import ADD, GEMM, NCCL, Profiled, read, training


@pytest.fixture
def judged(tmp_path):
    return lambda *arguments, **options: read(Profiled(*arguments, **options).save(tmp_path / "trace.json"))


def found(summary):
    return [(finding.id, finding.cause) for finding in summary.findings]


def warnings(summary):
    return [(finding.id, finding.cause) for finding in summary.findings if finding.severity != "info"]


def parts(time):
    return time.gpu_busy_pct, time.host_stall_pct, time.between_calls_pct


def test_only_the_idle_part_of_a_gap_is_a_stall(judged):
    def step(job):
        job.launch(30_000, call_us=0)
        job.work(50_000)
        job.launch(100, 100, pause=500, call_us=0)

    time = judged(step).time

    assert parts(time) == pytest.approx((40, 20, 40), abs=0.15)
    assert time.measured


def test_work_from_before_the_trace_and_copies_are_busy_time(tmp_path):
    job = Profiled()
    job.add("kernel", GEMM, -10_000, 50_000, device=0, stream=3)
    job.copy(1, 0)
    job.work(60_000)
    job.copy(1 << 30, 39_990)

    assert parts(read(job.save(tmp_path / "t.json")).time) == (80, 20, 0)


def test_kernels_and_their_classes_go_by_gpu_time_with_those_in_graphs(judged):
    def step(job):
        job.launch(10, 100, name=ADD)
        job.graph(1000, 3)
        job.copy(100, 500)

    summary = judged(step)

    assert [(each.name, each.count, each.gpu_ns) for each in summary.kernels] == [(GEMM, 12, 12e6), (ADD, 400, 4e6)]
    assert [(each.name, each.gpu_ns) for each in summary.kernel_classes] == [
        ("matrix", 12e6),
        ("elementwise", 4e6),
        ("copies", 2e6),
    ]


def test_a_call_counts_once_whatever_the_profiler_calls_it(judged):
    def step(job):
        job.add("cuda_driver", "cuLaunchKernel", job.now + 1, 2)
        job.launch(100)
        job.launch(100, api="INVALID")
        job.call("cudaEventQuery")

    assert {call.api: call.count for call in judged(step).calls} == {"cudaLaunchKernel": 4, "cudaLaunchKernelExC": 4}


def test_a_process_is_busy_while_any_of_its_gpus_is(judged):
    def step(job):
        for device in (0, 1):
            job.launch(5000, 2, device=device)
            job.sync()

    summary = judged(step)

    assert (summary.time.gpu_busy_pct, summary.findings) == (pytest.approx(100, abs=0.1), ())
    assert "take turns" in summary.inconclusive_reason
    assert [gpu.time.gpu_busy_pct for gpu in summary.gpus] == pytest.approx([50, 50], abs=0.1)


@pytest.mark.parametrize(("stream", "nccl_pct", "verdict"), [(7, 50, "problem"), (9, 0, "healthy")])
def test_nccl_counts_apart_only_while_nothing_else_runs(judged, stream, nccl_pct, verdict):
    def step(job):
        job.launch(20_000)
        job.launch(20_000, name=NCCL, stream=stream)
        job.sync()

    summary = judged(step)

    assert (summary.time.nccl_only_pct, summary.verdict) == (pytest.approx(nccl_pct, abs=0.1), verdict)


def test_a_tenth_of_a_second_gets_a_verdict_and_a_caution(judged):
    summary = judged(training(kernels=250, kernel_us=10, pause=95))

    assert summary.duration_s == pytest.approx(0.1, rel=0.01)
    assert found(summary) == [("launch-bound", "launches")]
    assert "slows the host" in summary.blind_spots[0]


def test_a_handful_of_kernels_gets_none(judged):
    assert "too few kernels" in judged(lambda job: job.launch(100), steps=2).inconclusive_reason


def test_a_loader_is_known_by_its_annotation(judged):
    (finding,) = judged(training(load_us=20_000)).findings

    assert (finding.cause, finding.subject.pid) == ("loader", 7)
    assert "num_workers" in finding.fix
    assert judged(training(load_us=1500)).verdict == "healthy"


def test_other_host_work_gets_its_line_and_no_loader(judged):
    def step(job):
        job.sync()
        with job.python("threading.py(9): run", "train.py(30): main", "transformers/tokenize.py(5): encode"):
            job.work(40_000)
        job.copy(20_000_000, 100)
        job.launch(1000, 20)

    (finding,) = judged(step, steps=1).findings

    assert (finding.id, finding.cause) == ("input-starved", None)
    assert "train.py:30 (main), in tokenize.py:5 (encode)" in finding.evidence[0]
    assert "DataLoader" not in finding.fix


def test_a_line_that_the_queue_hides_is_no_stall_site(judged):
    def step(job):
        job.launch(10_000, 6)
        for line, us in (("train.py(1): log", 60_000), ("train.py(2): wait", 30_000)):
            with job.python(line):
                job.work(us)

    assert [site.place for site in judged(step).processes[0].python.stalls] == ["train.py:2 (wait)"]


def in_vllm(body):
    def step(job):
        with job.python("vllm/v1/worker/gpu_model_runner.py(1): execute_model"):
            body(job)
            job.copy(8, 2, "DtoH (Device -> Pinned)")
            job.sync()

    return step


def test_an_eager_server_is_told_its_own_flag(judged):
    (finding,) = judged(in_vllm(lambda job: job.launch(10, 300, pause=40))).findings

    assert finding.cause == "graphs-off"
    assert "--enforce-eager" in finding.fix
    assert "torch.compile" not in finding.fix


@pytest.mark.parametrize(("host_us", "expected"), [(700, [("launch-bound", "scheduling")]), (200, [])])
def test_a_decoder_that_loses_time_between_replays_is_told_so(judged, host_us, expected):
    assert found(judged(in_vllm(lambda job: (job.work(host_us), job.graph(20, 100))), steps=30)) == expected


def loading(job):
    with job.span("Lazy Function Loading", "overhead"):
        job.call("cudaFuncSetAttribute", 60_000)


def compiling(job):
    with job.span("_compile.compile_inner (dynamo_timed)"):
        job.work(500_000)


COLD_STARTS = {
    "kernels load": (loading, "start-up"),
    "a first launch is slow": (lambda job: job.launch(10, name=ADD, call_us=60_000), "start-up"),
    "a free is slow": (lambda job: job.call("cudaFree", 60_000), "start-up"),
    "the first batch is late": (lambda job: job.work(200_000), "start-up"),
    "it compiles": (compiling, "compile"),
}


@pytest.mark.parametrize("how", COLD_STARTS)
@pytest.mark.parametrize(("load_us", "blamed"), [(0, []), (20_000, [("input-starved", "loader")])])
def test_warm_up_is_named_and_only_what_follows_is_judged(judged, how, load_us, blamed):
    cold, cause = COLD_STARTS[how]

    def step(job):
        if not job.step:
            job.sync()
            cold(job)
        training(load_us)(job)

    summary = judged(step, steps=6, marked=how == "the first batch is late")

    assert found(summary) == [*blamed, ("warm-up", cause)]
    assert summary.time.gpu_busy_pct < 70
    assert summary.warm_up.time_after.gpu_busy_pct == pytest.approx(50 if load_us else 100, abs=5)


def test_a_trace_of_compilation_alone_blames_nothing(judged):
    summary = judged(lambda job: (job.sync(), compiling(job), job.copy(1 << 24, 100), job.launch(10, 9)), steps=1)
    assert (summary.verdict, found(summary)) == ("inconclusive", [("warm-up", "compile")])


def test_slow_frees_in_every_step_are_no_warm_up(judged):
    def step(job):
        job.call("cudaMalloc", 4000)
        training()(job)
        job.call("cudaFree", 4000)

    summary = judged(step, steps=20)

    assert summary.warm_up is None
    assert ("alloc-churn", "allocations") in warnings(summary)


def ranks(folder, late_us, steps=3, late=(2,)):
    for rank in range(4):

        def step(job, own_us=late_us * (rank in late)):
            job.sync()
            with job.span("sparse arch"):
                job.work(own_us)
            job.launch(10_000, 4)
            job.launch(1000 + late_us - own_us, name=NCCL)

        Profiled(step, steps, rank, world_size=4, pid=100 + rank).save(folder / f"p{rank}.json.gz")
    return folder


@pytest.mark.parametrize("late", [(2,), (0, 1, 3)])
def test_the_ranks_that_the_others_wait_for_are_named(tmp_path, late):
    wait, stall = read(ranks(tmp_path, 300_000, late=late)).findings

    assert (wait.id, wait.cause, wait.subject.rank) == ("collective-wait", "straggler", late[0])
    assert f"for {', '.join(f'rank {rank}' for rank in late)} about 88%" in wait.title
    assert {stall.subject.rank, *(each.rank for each in stall.affected)} == set(late)


def test_one_short_step_convicts_no_rank(tmp_path):
    summary = read(ranks(tmp_path, 9000, steps=1))

    (wait,) = (finding for finding in summary.findings if finding.id == "collective-wait")
    assert (wait.severity, wait.subject.rank) == ("info", None)
    assert "Rank 2 waits least" in wait.evidence[0]


def test_ranks_in_step_are_healthy(tmp_path):
    assert read(ranks(tmp_path, 0)).verdict == "healthy"


def test_the_profile_with_fewer_steps_is_behind_though_its_gpu_is_busier(judged):
    before, after = judged(training(kernel_us=1000)), judged(training(kernel_us=20, pause=200))

    comparison = compare_summaries("before", before, "after", after)

    assert (comparison.slower, comparison.differences[0].id) == ("a", "kernel-time")
    assert "matrix" in comparison.differences[0].evidence[0]


def test_compare_takes_folders(tmp_path):
    for name, late_us in (("good", 0), ("bad", 300_000)):
        (tmp_path / name).mkdir()
        ranks(tmp_path / name, late_us)

    answer = json.loads(gpu_debug("compare", "good", "bad", "-o", "json", cwd=tmp_path).stdout)

    assert (answer["slower"], answer["differences"][0]["id"]) == ("b", "collective-wait")


def test_a_live_verdict_with_nothing_more_to_say_tells_how_to_profile(judged):
    def live(**options):
        return summarize(queued_job.records(queued_job.Job(queued_job.training(**options), seconds=2)))

    assert "torch.profiler.profile" in live().next_step
    assert live(load_ms=200).next_step is None
    assert judged(training()).next_step is None


@pytest.mark.parametrize("queued_us", [100_000, 1_150_000])
def test_the_estimate_of_a_long_stall_leaves_out_what_the_queue_hides(tmp_path, queued_us):
    def step(job):
        job.launch(100, 200, name=ADD, pause=500)
        job.launch(queued_us, name=NCCL)
        job.work(1_100_000)
        job.sync()

    result = score(Profiled(step).save(tmp_path / "t.json"))

    assert result.measured.time.host_stall_pct == pytest.approx(max(0, 1100 - queued_us / 1000) / 12, abs=1)
    assert abs(result.error_pct) <= 3


def test_a_sync_in_a_thread_without_frames_is_not_laid_at_the_main_threads_line(judged):
    def step(job):
        job.launch(10_000, 2)
        job.add("cuda_runtime", "cudaEventSynchronize", job.now, 20_000, tid=9)
        with job.python("serve.py(1): schedule"):
            job.work(20_000)

    assert judged(step).processes[0].python.syncs == ()


def test_a_kernel_is_not_labelled_by_its_return_type():
    name = "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, __half>(cublasGemvParamsEx<int>)"
    assert kernel_label(name, True) == "gemvx::kernel<int…>"


@pytest.mark.parametrize("marked", [True, False])
def test_warm_up_ends_with_the_first_steady_steps(judged, marked):
    def step(job):
        if job.step == 10:
            compiling(job)
        training()(job)

    assert found(judged(step, steps=14, marked=marked)) == [("input-starved", "compile")]


def test_compiling_in_every_step_is_no_warm_up(judged):
    summary = judged(lambda job: (job.sync(), compiling(job), training()(job)), steps=12)
    assert warnings(summary) == [("input-starved", "compile")]


def test_a_collection_is_named(judged):
    def step(job):
        training()(job)
        with job.span("Python GC", "python_function"):
            job.work(20_000)

    assert found(judged(step)) == [("input-starved", "gc")]


def test_the_only_batch_counts_though_it_was_loaded_before_the_first_call(judged):
    (finding,) = judged(training(load_us=60_000), steps=1).findings
    assert (finding.cause, finding.cost_pct) == ("loader", pytest.approx(75, abs=0.5))


@pytest.mark.parametrize("head", [True, False])
def test_a_stall_outside_the_steps_is_told_but_not_blamed(tmp_path, head):
    job = Profiled()
    job.sync()
    job.work(500_000 * head)
    for number in range(4):
        with job.span(f"ProfilerStep#{number}"):
            training()(job)
    job.work(500_000 * (not head))
    job.sync()

    summary = read(job.save(tmp_path / "t.json"))

    assert (summary.verdict, summary.findings, summary.time.host_stall_pct) == ("healthy", (), pytest.approx(86, abs=1))
    assert "86% of the time is a stall before the first step or after the last" in summary.blind_spots[-1]


def test_time_in_slow_frees_is_not_laid_at_the_launches(judged):
    def step(job):
        job.call("cudaMalloc", 100)
        training(kernels=60)(job)
        job.call("cudaFree", 40_000)

    assert found(judged(step, steps=8)) == [("alloc-churn", "allocations")]


def test_a_servers_long_pauses_are_waits_for_requests(judged):
    def step(job):
        in_vllm(lambda job: job.launch(1000, 20))(job)
        job.work(200_000)

    assert found(judged(step, marked=False)) == [("under-loaded", "requests")]


def test_ranks_that_all_wait_point_to_the_one_without_a_trace(tmp_path):
    (ranks(tmp_path, 300_000) / "p2.json.gz").unlink()
    assert "may wait for rank 2, which has no trace" in read(tmp_path).findings[0].evidence[0]
