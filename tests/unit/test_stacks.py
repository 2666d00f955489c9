import pytest

from kubectl_gpudebug.analysis.catalog.user_code import own_frame
from kubectl_gpudebug.analysis.causes.stack_meaning import meaning_of
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.events import EventFlag
from kubectl_gpudebug.records.stacks import StackSamples, ThreadStack
from tests.unit.python_stacks import LIB, SITE, STACKS, stack
from tests.unit.traces import DOWNLOAD, EPOCH, SECOND, SYNC, UPLOAD, batch, event, start

MS = 1_000_000
LOAD, READ = stack("/app/data.py:load"), stack("/app/train.py:report")


def sample(at_ms, frames, *others, process=1, timed=True):
    at_ns = EPOCH + at_ms * MS
    threads = [ThreadStack(tid, each, at_ns if timed else None) for tid, each in enumerate((frames, *others), 41)]
    return StackSamples(process, at_ns, tuple(threads))


def call(at_ms, *what, **fields):
    return event(*what, start_ns=EPOCH + at_ms * MS, **fields)


def sites(*records):
    return next(each.python for each in summarize((start(), *records)).processes if each.id == 1)


def places(found):
    return [site.place for site in found]


@pytest.mark.parametrize("events_first", [True, False])
def test_a_sample_in_a_gap_is_a_stall_and_one_in_a_sync_is_a_sync(events_first):
    calls = [batch(call(0), call(50, UPLOAD, "HtoD", gap_us=50_000)), batch(call(60, SYNC, duration_ns=20 * MS))]
    samples = [sample(20, LOAD), sample(70, READ)]
    found = sites(*calls, *samples) if events_first else sites(*samples, *calls)

    assert (places(found.stalls), places(found.syncs)) == (["data.py:1 (load)"], ["train.py:1 (report)"])


@pytest.mark.parametrize(
    "next_call",
    [
        event(start_ns=EPOCH + 20 * MS + 1000, gap_us=900),
        call(50, gap_us=10_000),
        call(50, gap_us=50_000, flags=EventFlag.AFTER_PAUSE),
        call(50, gap_us=50_000, flags=EventFlag.UNTIMED),
        call(50, gap_us=50_000, process=257),
        call(10, UPLOAD, "HtoD", duration_ns=20 * MS),
    ],
    ids=["short gap", "before the gap", "not traced", "no durations", "another process", "an upload"],
)
def test_a_sample_elsewhere_is_neither(next_call):
    found = sites(sample(20, LOAD), batch(next_call))

    assert (found.samples, found.stalls, found.syncs) == (1, (), ())


def test_a_gap_before_a_launch_whose_return_was_skipped_is_a_stall():
    launch = call(50, gap_us=50_000, duration_ns=0, flags=EventFlag.UNTIMED | EventFlag.RETURN_SKIPPED)

    assert places(sites(sample(20, LOAD), batch(launch)).stalls) == ["data.py:1 (load)"]


def test_a_sample_whose_time_is_unknown_is_only_where_the_thread_was_lately():
    found = sites(sample(20, LOAD, timed=False), batch(call(50, gap_us=50_000)))

    assert (found.stalls, places(found.lately)) == ((), ["data.py:1 (load)"])


def test_a_stall_outlasts_any_number_of_other_processes_batches():
    others = [batch(call(at_ms, process=2)) for at_ms in range(21, 400)]

    assert sites(sample(20, LOAD), *others, batch(call(500, gap_us=499_000))).stalls


def test_a_blocking_read_is_put_down_to_its_own_thread_while_another_makes_calls():
    calls = batch(call(21), call(22), call(10, DOWNLOAD, "DtoH", duration_ns=20 * MS, tid=42))

    assert places(sites(sample(20, LOAD, READ), calls).syncs) == ["train.py:1 (report)"]


def test_the_launching_thread_is_followed_rather_than_the_main_thread():
    found = sites(sample(20, READ, LOAD), batch(call(50, gap_us=50_000, tid=42)), *[sample(60, READ, LOAD)] * 3)

    assert places(found.stalls) == places(found.lately[:1]) == ["data.py:1 (load)"]


def test_lately_forgets_and_tells_how_long_the_stack_has_stood_still():
    found = sites(*(sample(s * SECOND // MS, LOAD if s < 20 else READ) for s in range(28)))

    assert (places(found.lately), found.unchanged_s) == (["train.py:1 (report)"], 7)


def test_the_usual_line_survives_thousands_of_rare_ones():
    samples = [sample(n, LOAD if n % 2 else stack(f"/app/{n}.py:f")) for n in range(4000)]
    found = sites(batch(call(5000, gap_us=5_001_000)), *samples)

    assert (found.stalls[0].place, found.stalls[0].share_pct, len(found.stalls)) == ("data.py:1 (load)", 50, 5)


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ([f"{LIB}/queue.py", f"{SITE}/torch/utils/data/dataloader.py", "/app/train.py", "/app/main.py"], 2),
        (["<frozen posixpath>", "/tmp/torchinductor_root/ab/cab.py", "/tmp/ipykernel_7/123.py"], 2),
        ([f"{LIB}/threading.py", "/usr/lib/python3/dist-packages/vllm/core.py", "/usr/local/bin/vllm"], 1),
        ([f"{SITE}/yaml/dump.py", f"{SITE}/ours/log.py", f"{SITE}/ours/train.py", f"{SITE}/click/core.py"], 1),
        ([f"{SITE}/yaml/dump.py", "/app/train.py"], 1),
        ([f"{LIB}/selectors.py", f"{LIB}/socketserver.py"], 0),
    ],
)
def test_the_frame_shown_is_the_users_own_or_else_a_packages(files, chosen):
    assert own_frame(stack(*(f"{file}:f" for file in files))).file == files[chosen]


@pytest.mark.parametrize(("name", "meaning"), [(name, meaning) for name, (meaning, _) in STACKS.items()])
def test_a_stack_is_read_by_its_libraries(name, meaning):
    assert meaning_of(STACKS[name][1]) == meaning
