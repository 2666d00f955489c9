import ast
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

import kubectl_gpudebug
from kubectl_gpudebug.analysis.catalog.outside_a_pod import REWORDINGS
from kubectl_gpudebug.analysis.comparison.answer import compare_summaries
from kubectl_gpudebug.records.trace import Target
from tests.unit.sampled_job import LOOP, SampledJob, explained, pause, thread

GET = ("lib/threading.py:1:Condition.wait", "lib/queue.py:1:Queue.get")
NEXT = "site/torch/utils/data/dataloader.py:1:_BaseDataLoaderIter.__next__"
FROM_WORKERS = (*GET, "site/torch/utils/data/dataloader.py:1:_MultiProcessingDataLoaderIter._try_get_data", NEXT, LOOP)
FETCH = "site/torch/utils/data/_utils/fetch.py:1:_MapDatasetFetcher.fetch"
IN_A_WORKER = (
    FETCH,
    "site/torch/utils/data/_utils/worker.py:1:_worker_loop",
    "lib/multiprocessing/process.py:1:run",
    LOOP,
)
FROM_A_POOL = ("lib/threading.py:1:Event.wait", "lib/multiprocessing/pool.py:1:ApplyResult.get", LOOP)
IN_A_POOL = ("lib/multiprocessing/pool.py:1:worker", "lib/multiprocessing/process.py:1:run", LOOP)
POST = ("lib/socket.py:1:readinto", "lib/http/client.py:1:getresponse", "site/requests/api.py:1:post")
SAVE = "site/torch/serialization.py:1:save"
TRAINER = ("site/transformers/trainer.py:1:Trainer.train", LOOP)
FIT = ("site/lightning/pytorch/trainer/trainer.py:1:Trainer.fit", LOOP)
ITEM = "/app/data.py:8:Clips.__getitem__"
SOURCE = {"/app/train.py:31": "with self.lock:", "/app/train.py:32": "gc.collect()", "/app/train.py:33": "y = mix(x)"}
SOURCE |= {"/app/train.py:10": "for x, y in feed():", "/app/train.py:34": "for name in tally(loss):"}
HOG = thread("/app/stats.py:7:ship", name="uploader", tid=42)
HOLDER = thread("/app/ema.py:9:publish", state="socket", name="ema", tid=42)
HEARTBEAT = thread("/app/beat.py:3:beat", state="sleep", name="beat", tid=43)


def only(summary):
    (finding,) = summary.findings
    return finding


# The pause of each step, and then its cause, the line to look at, and words of the fix.
CAUSES = {
    "sleep": (
        pause(50, thread("/app/log.py:5:report", LOOP, state="sleep")),
        "blocking-call",
        "log.py:5",
        "background",
    ),
    "http": (
        pause(50, thread(*POST, "/app/log.py:5:report", LOOP, state="socket")),
        "blocking-call",
        "log.py:5",
        "less",
    ),
    "automatic gc": (pause(50, thread("/app/log.py:5:keep", LOOP), collecting=True), "gc", "log.py:5", "gc.freeze()"),
    "called gc": (pause(50, thread("/app/train.py:32:main"), collecting=True), "gc", "train.py:32", "gc.collect() out"),
    "gc in another thread": (pause(50, thread(LOOP, state="gil"), HOG, collecting=True), "gc", "", "gc.freeze()"),
    "gil": (pause(50, thread(LOOP, state="gil"), HOG), "gil", 'thread "uploader", stats.py:7', "another process"),
    "asleep beside a busy thread": (
        pause(50, thread(LOOP, state="sleep"), HOG),
        "blocking-call",
        "train.py:20",
        "less",
    ),
    "lock": (
        pause(50, thread("/app/train.py:31:main", state="lock"), HEARTBEAT, HOLDER),
        "lock",
        "ema.py:9",
        "outside",
    ),
    "native threads": (pause(50, thread("/app/train.py:33:main", state="lock")), None, "train.py:33", "not known"),
    "computing": (pause(50, thread("/app/mine.py:4:negatives", LOOP)), "host-work", "mine.py:4", "cheaper"),
    "tokenising": (
        pause(50, thread("site/transformers/tokenization_utils_base.py:1:Base.__call__", LOOP, state="lock")),
        *("tokenizer", "train.py:20 (main), in tokenization_utils_base.py:1", "Tokenise once"),
    ),
    "a dataset": (pause(50, thread(ITEM, NEXT, LOOP)), "loader", "data.py:8", "DataLoader(num_workers=4,"),
    "a generator": (pause(50, thread("/app/f.py:2:feed", "/app/train.py:10:main")), "loader", "f.py:2", "processes"),
    "a download": (
        pause(50, thread(*POST, "/app/data.py:3:fetch_shard", LOOP, state="socket")),
        *("loader", "data.py:3", "other threads"),
    ),
    "a read": (pause(50, thread("/app/x.py:3:grab", LOOP, state="reading")), "loader", "x.py:3", "faster storage"),
    "a prefetching thread": (
        pause(50, thread(*GET, LOOP, state="lock"), thread("/app/x.py:3:run", name="feeder", tid=42)),
        *("loader", 'thread "feeder", x.py:3', "ahead"),
    ),
    "a loop after the step": (
        pause(50, thread("/app/f.py:2:tally", "/app/train.py:34:main")),
        "host-work",
        "f.py:2",
        "cheaper",
    ),
    "resizing the output": (
        pause(50, thread("site/PIL/Image.py:1:Image.resize", "/app/f.py:2:put", LOOP)),
        "host-work",
        "f.py:2",
        "cheaper",
    ),
    "decoding the output": (
        pause(50, thread("site/transformers/tokenization_utils_base.py:1:Base.batch_decode", LOOP)),
        "tokenizer",
        "train.py:20",
        "Decode the output",
    ),
    "a snapshot of figures": (pause(50, thread("/app/f.py:2:take_snapshot", LOOP)), "host-work", "f.py:2", "cheaper"),
    "an await": (
        pause(50, thread("lib/selectors.py:1:select", "lib/asyncio/runners.py:1:run", LOOP, state="events")),
        "blocking-call",
        "train.py:20",
        "its line is not known",
    ),
    "an iterable dataset": (
        pause(50, thread(ITEM, FETCH.replace("Map", "Iterable"), NEXT, LOOP)),
        "loader",
        "data.py:8",
        "split among them",
    ),
    "saving": (pause(50, thread(SAVE, LOOP)), "checkpoint", "train.py:20", "async_save"),
    "activation checkpointing": (
        pause(50, thread("/app/net.py:3:checkpointed_block", "site/torch/utils/checkpoint.py:1:checkpoint", LOOP)),
        *("host-work", "net.py:3", "cheaper"),
    ),
    "evaluating": (pause(50, thread("/app/m.py:2:bleu", "/app/m.py:9:evaluate", LOOP)), "evaluation", "m.py:2", "less"),
    "compiling": (
        pause(50, thread("site/torch/_dynamo/guards.py:1:build", LOOP)),
        "compile",
        "train.py:20",
        "TORCH_LOGS",
    ),
    "compiling in JAX": (pause(50, thread("site/jax/_src/compiler.py:1:f", LOOP)), "compile", "train.py:20", "JAX_"),
    "Trainer saves": (
        pause(50, thread(SAVE, "site/transformers/trainer.py:2:Trainer._save_checkpoint", *TRAINER)),
        *("checkpoint", "in trainer.py:2 (Trainer._save_checkpoint)", "save_steps"),
    ),
    "its callback saves": (pause(50, thread(SAVE, "/app/c.py:2:hook", *TRAINER)), "checkpoint", "c.py:2", "async_save"),
    "Trainer loads": (pause(50, thread(ITEM, NEXT, *TRAINER)), "loader", "data.py:8", "dataloader_num_workers=4"),
    "Lightning validates": (
        pause(50, thread("/app/m.py:2:score", "site/lightning/pytorch/loops/evaluation_loop.py:1:run", *FIT)),
        *("evaluation", "m.py:2", "val_check_interval"),
    ),
}


@pytest.mark.parametrize("case", CAUSES)
def test_a_stall_gets_the_cause_line_and_fix_that_its_samples_show(case):
    stall, cause, place, fix = CAUSES[case]
    finding = only(explained(SampledJob(stall, beside=[HEARTBEAT]), source=SOURCE))

    assert (finding.id, finding.severity, finding.cause) == ("input-starved", "warning", cause)
    assert finding.cost_pct == pytest.approx(50, abs=3)
    assert place in finding.place
    assert fix in finding.fix
    assert cause == "loader" or "DataLoader" not in finding.fix


def with_workers(worker, waiting=FROM_WORKERS, jobs=1, **options):
    job = SampledJob(pause(50, thread(*waiting, state="lock"), worker=worker))
    return only(explained(*[job] * jobs, **options))


@pytest.mark.parametrize(
    ("state", "options", "fix"),
    [
        ("running", {"workers": 2, "cpus": 16}, "Add workers: DataLoader(num_workers=4,"),
        ("running", {"workers": 2, "cpu_limit_cores": 3}, "num_workers=3,"),
        ("running", {"workers": 2, "cpus": 2}, "More workers will not help with 2 CPUs, unless you find"),
        ("running", {"workers": 2, "cpu_limit_cores": 2}, "unless you raise resources.limits.cpu"),
        ("running", {"workers": 2, "cpu_limit_cores": 2, "target": Target(pid=41)}, "unless you raise its CPU quota"),
        ("running", {"workers": 2, "cpus": 16, "jobs": 8}, "will not help with 16 CPUs for 8 ranks"),
        ("socket", {"workers": 2, "cpus": 2}, "num_workers=4, pin_memory=True). They mostly wait"),
        ("socket", {"workers": 2, "shm_used_bytes": 60, "shm_total_bytes": 64}, "medium: Memory"),
    ],
)
def test_a_wait_for_workers_names_their_line_and_asks_only_for_what_the_cpus_allow(state, options, fix):
    finding = with_workers(thread(ITEM, *IN_A_WORKER, state=state), **options)

    assert (finding.cause, finding.place) == ("loader", "data.py:8 (Clips.__getitem__)")
    assert fix in finding.fix


def test_a_worker_that_is_out_of_work_is_not_blamed_with_the_line_that_forked_it():
    finding = with_workers(thread("lib/multiprocessing/queues.py:1:Queue.get", *IN_A_WORKER, state="pipe"), workers=2)

    assert finding.evidence[0].startswith("The thread was at train.py:20")


def test_workers_that_are_forked_for_each_epoch_are_to_be_kept():
    forking = thread("lib/multiprocessing/popen_fork.py:1:Popen._launch", NEXT, LOOP)

    assert "persistent_workers=True" in only(explained(SampledJob(pause(50, forking)))).fix


@pytest.mark.parametrize(
    "places",
    [("/app/data.py:3:setup", *IN_A_WORKER[1:]), ("/app/train.py:1:<module>", "lib/multiprocessing/spawn.py:1:_main")],
    ids=["worker_init_fn", "spawn"],
)
def test_workers_that_are_still_starting_are_to_be_kept_and_not_multiplied(places):
    assert with_workers(thread(*places), workers=2).fix.endswith("Keep them: persistent_workers=True.")


def test_the_rest_of_a_function_that_decodes_images_is_loading_too():
    decoding = thread("site/PIL/ImageFile.py:1:ImageFile.load", "/app/f.py:2:grab", LOOP)
    resizing = thread("site/PIL/Image.py:1:Image.resize", "/app/f.py:3:grab", LOOP)

    assert only(explained(SampledJob(pause(15, decoding), pause(35, resizing)))).cause == "loader"


def test_a_long_stall_is_not_all_checkpoint_for_holding_one():
    job = SampledJob(pause(900, SAVING, every=40), pause(2000, thread("/app/m.py:1:tally", LOOP), every=40))

    assert [each.cause for each in explained(job).findings] == ["host-work", "checkpoint"]


def compared(before, after):
    return compare_summaries("before", explained(before), "after", explained(after))


def test_one_more_of_a_rare_stall_is_no_regression_but_slower_steps_are():
    one, two = (SampledJob(pause(4000, SAVING, every=100), seconds=seconds) for seconds in (14, 18))
    change = compared(one, two).change

    assert (change.result, change.regression, change.new, change.gone) == ("unclear", False, (), ())
    assert compared(
        one, SampledJob(pause(4000, SAVING, every=100), pause(60, thread(LOOP)), seconds=18)
    ).change.regression


def test_compare_divides_the_cost_among_causes_and_leads_with_the_new_one():
    loading, collecting = pause(60, thread(ITEM, NEXT, LOOP)), pause(40, thread(LOOP), collecting=True)

    shares = {
        each.title: each.share_pct for each in compared(SampledJob(), SampledJob(loading, collecting)).differences
    }
    assert shares == {
        "after stalls waiting for input": pytest.approx(40, abs=4),
        "after stalls to collect garbage": pytest.approx(27, abs=4),
    }
    assert compared(SampledJob(loading), SampledJob(loading, collecting)).headline == "after stalls to collect garbage"


@pytest.mark.parametrize(("read_back_mb", "cause"), [(0, "loader"), (1, "host-work")])
def test_a_pool_loads_data_unless_it_works_on_what_the_gpu_gave(read_back_mb, cause):
    stall = pause(50, thread(*FROM_A_POOL, state="lock"), worker=thread("/app/x.py:3:f", *IN_A_POOL))
    finding = only(explained(SampledJob(stall, read_back_mb=read_back_mb), workers=2))

    assert (finding.cause, finding.place) == (cause, "x.py:3 (f)")


def test_eight_ranks_with_few_samples_each_get_one_finding():
    finding = with_workers(thread(ITEM, *IN_A_WORKER), jobs=8, workers=2)

    assert len(finding.affected) == 7


def test_a_job_that_only_evaluates_is_not_told_to_evaluate_less():
    loop = ("/app/run.py:9:evaluate", LOOP)
    job = SampledJob(pause(50, thread("/app/m.py:2:nms", *loop)), loop=loop)

    assert only(explained(job)).cause == "host-work"


def test_a_job_that_is_installed_as_a_package_is_the_users_code():
    loop = ("site/ours/train.py:9:main", "/usr/local/bin/train:3:<module>")
    job = SampledJob(pause(50, thread(*POST, "site/ours/log.py:5:report", *loop, state="socket")), loop=loop)
    finding = only(explained(job))

    assert (finding.cause, finding.place) == ("blocking-call", "log.py:5 (report), in api.py:1 (post)")


def test_a_generator_that_was_read_without_its_callers_counts_with_them():
    inner = "/app/data.py:8:Clips.f.<locals>.<genexpr>"
    job = SampledJob(pause(30, thread(inner, "/app/data.py:8:Clips.f", NEXT, LOOP)), pause(30, thread(inner)))

    assert only(explained(job)).place == "data.py:8 (Clips.f)"


@pytest.mark.parametrize(("state", "cause", "fix"), [("running", "host-work", "perf"), ("sleep", "blocking-call", "")])
def test_a_program_that_is_not_python_gets_a_cause_from_its_threads_state(state, cause, fix):
    job = SampledJob(pause(50, thread(state=state, holds_gil=False)), loop=())
    summary = explained(job, executable="/app/solver")

    assert (only(summary).cause, summary.processes[0].python) == (cause, None)
    assert fix in only(summary).fix


def test_an_older_agents_samples_show_the_line_and_prescribe_nothing():
    finding = only(explained(SampledJob(pause(50, thread("/app/log.py:5:report", LOOP, state=None)))))

    assert (finding.cause, finding.place) == (None, "log.py:5 (report)")
    assert finding.fix.startswith("The cause is not known.")


def test_work_that_the_queue_hides_is_not_blamed():
    hidden = pause(45, thread("/app/data.py:2:augment", LOOP), hidden=True)
    job = SampledJob(hidden, pause(20, thread("/app/log.py:5:report", LOOP, state="sleep")))

    assert only(explained(job)).cause == "blocking-call"


def test_each_costly_cause_is_a_finding_and_the_first_accounts_for_the_rest():
    job = SampledJob(
        pause(62, thread(ITEM, NEXT, LOOP)),
        pause(35, thread("/app/log.py:5:report", LOOP, state="sleep")),
        pause(12, thread("/app/m.py:1:tally", LOOP)),
    )
    first, second = explained(job).findings

    assert (first.cause, second.cause) == ("loader", "blocking-call")
    idle, *parts = map(int, re.findall(r"(\d+)%", first.evidence[-1]))
    assert (idle, len(parts)) == (pytest.approx(68.5, abs=1), 3)
    assert sum(parts) == pytest.approx(idle, abs=2)
    assert "m.py:1" in first.evidence[-1]


def test_many_small_causes_are_listed_and_none_is_prescribed_for():
    stalls = (thread(ITEM, NEXT, LOOP), thread(SAVE, LOOP), thread(LOOP, state="sleep"), thread("/app/m.py:1:f", LOOP))
    finding = only(explained(SampledJob(*(pause(5, each) for each in stalls))))

    assert finding.cause is None
    assert all(cause in finding.evidence[0] for cause in ("loader", "checkpoint", "blocking-call", "host-work"))


SAVING = thread("/app/train.py:40:checkpoint", LOOP, state="sleep")


def test_checkpoints_that_recur_warn_with_their_cost_and_rhythm():
    finding = only(explained(SampledJob(pause(5000, SAVING, every=120), seconds=44)))

    assert (finding.severity, finding.cause) == ("warning", "checkpoint")
    assert finding.cost_pct == pytest.approx(45, abs=2)
    assert re.search(r"about 5.0 s every 1[01].\d s, once in about 1[12]0 steps", finding.evidence[1])


SLEEPING = thread("/app/train.py:5:log", LOOP, state="sleep")
COMPUTING = thread("/app/train.py:33:mix", LOOP)


@pytest.mark.parametrize(
    ("pauses", "steps_per_s", "idle_pcts"),
    [
        ([pause(80, SLEEPING)], 7.7, [None]),
        ([pause(40, SLEEPING), pause(40, COMPUTING)], 7.7, [50, 50]),
        ([pause(80, SLEEPING, hidden=True)], 12.3, [38]),
    ],
    ids=["alone", "shared by two causes", "partly hidden by queued work"],
)
def test_a_stall_in_each_step_is_counted_whole(pauses, steps_per_s, idle_pcts):
    findings = explained(SampledJob(*pauses)).findings

    for finding, idle_pct in zip(findings, idle_pcts, strict=True):
        text = "\n".join(finding.evidence)
        per_s = re.search(r"([\d.]+) stalls a second of about 8\d.\d ms, one in each step", text)
        part = re.search(r"waits for this in about (\d+)%", text)
        assert per_s, text
        assert float(per_s[1]) == pytest.approx(steps_per_s, rel=0.15)
        assert (part and int(part[1])) == pytest.approx(idle_pct, abs=8)


@pytest.mark.parametrize(("ms", "verdict"), [(6000, "inconclusive"), (2000, "healthy")])
@pytest.mark.parametrize("every", [150, 179], ids=["in the middle", "to the end"])
def test_one_checkpoint_is_information_and_a_large_one_is_not_healthy(ms, verdict, every):
    summary = explained(SampledJob(pause(ms, SAVING, every=every)))

    assert (summary.verdict, only(summary).severity, only(summary).cause) == (verdict, "info", "checkpoint")
    assert "--duration" in summary.next_step


@pytest.mark.parametrize(("written", "cause"), [(300, "checkpoint"), (0, "host-work")])
def test_heavy_writing_after_reading_the_gpu_is_a_checkpoint_by_any_name(written, cause):
    stall = pause(2000, thread("/app/x.py:3:stash", LOOP), every=60, written_mb_per_s=written)
    findings = explained(SampledJob(stall, read_back_mb=1)).findings

    assert findings[0].cause == cause
    assert ("wrote" in " ".join(findings[0].evidence)) is bool(written)


def test_a_job_that_loses_two_fifths_for_no_known_reason_is_not_healthy():
    job = SampledJob(pause(6000, SAVING, every=100))
    job.doing_at = lambda _: job.working._replace(threads=(replace(SAVING, frames=(), state=None),))

    assert explained(job).verdict == "inconclusive"


def test_each_rewording_for_a_local_process_still_has_its_sentence():
    files = (Path(kubectl_gpudebug.__file__).parent / "analysis").rglob("*.py")
    trees = (ast.parse(file.read_text()) for file in files if file.name != "outside_a_pod.py")
    text = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))

    assert [words for words in REWORDINGS if words not in text] == []
