"""Whether `compare` calls the second trace faster or slower."""

import json

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.comparison.answer import compare_summaries
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.commands.demo import recording_of
from tests.unit import traces
from tests.unit.in_process import gpu_debug
from tests.unit.recorded import saved
from tests.unit.test_comparison import BUSY, causes, compared, job, printed

KIB = 1 << 10
STARVED, FULL = (28, 1, 71), (97, 0, 3)
OPPOSITE = {"faster": "slower", "slower": "faster"}


def sized(summary, threads):
    return replace(summary, threads_per_launch=threads)


def running(summary, command):
    return replace(summary, processes=tuple(replace(each, command=command) for each in summary.processes))


def with_finding(summary, **fields):
    return replace(summary, findings=(replace(summary.findings[0], **fields),))


def change(before, after):
    """Every test also checks that the other order gives the opposite result."""
    forth, back = (compare_summaries("before", a, "after", b).change for a, b in ((before, after), (after, before)))
    assert back.result == OPPOSITE.get(forth.result, forth.result)
    return forth


CHANGES = {
    "a larger batch": (job(STARVED, 1200, upload=64 * KIB), job(FULL, 200, upload=2048 * KIB), "faster uploads 5.3"),
    "a larger batch of kernels that take no longer": (
        sized(job(STARVED, 1000, upload=64 * KIB), 1000),
        sized(job(STARVED, 900, upload=256 * KIB), 2000),
        "faster uploads 3.6",
    ),
    "a larger batch that gains nothing": (job(FULL, 40), job(FULL, 20, upload=2048 * KIB), "same uploads 1.0"),
    "a larger batch that loses": (job(FULL, 40), job(FULL, 10, upload=2048 * KIB), "slower uploads 0.5"),
    "a larger batch that is already on the GPU": (
        sized(job(STARVED, 1200, upload=0), 1000),
        sized(job(FULL, 200, upload=0), 6000),
        "faster gpu-busy 3.5",
    ),
    "larger kernels on a GPU that was full": (
        sized(job(FULL, 40, upload=0), 1000),
        sized(job(FULL, 20, upload=0), 2000),
        "unclear",
    ),
    "slower kernels": (job(BUSY, 40), job(FULL, 30), "slower launches 0.8"),
    "slower kernels and no uploads": (
        sized(job(STARVED, 40, upload=0), 1000),
        sized(job(FULL, 30, upload=0), 1020),
        "slower launches 0.8",
    ),
    "a throttled GPU": (job(BUSY, 40), job((100, 0, 0), 20, "clock-throttled"), "slower launches 0.5"),
    "twice the kernels for the same data": (job(FULL, 40), job(FULL, 20, launches=200), "slower steps 0.5"),
    "half precision": (job(FULL, 40), job((70, 20, 10), 60, kernel="half"), "faster steps 1.5"),
    "cheaper kernels and no uploads": (job(FULL, 40, upload=0), job(BUSY, 60, kernel="half", upload=0), "unclear"),
    "uint8 uploads": (job((40, 0, 60), 20, upload=4096 * KIB), job(BUSY, 40), "faster launches 2.0"),
    "uint8 uploads and half precision": (
        job(BUSY, 20, upload=4096 * KIB),
        job(BUSY, 40, kernel="half"),
        "faster steps 2.0",
    ),
    "needless uploads": (job(BUSY, 40), job((30, 0, 70), 10, upload=40960 * KIB), "slower launches 0.2"),
    "a slow server, whose batches grow": (
        running(job(BUSY, 40, upload=KIB), "vllm serve m"),
        running(job(BUSY, 20, upload=2 * KIB), "vllm serve m"),
        "slower launches 0.5",
    ),
    "a server with fewer requests": (job(BUSY, 40), job((20, 76, 4), 10, "under-loaded"), "unclear"),
    "noise": (job(BUSY, 40), job((78, 5, 17), 37), "same launches 0.9"),
    "another program": (job(BUSY, 40), running(job(STARVED, 9, kernel="fft"), "python3 -u render.py"), "unclear"),
    "too short a trace": (job(BUSY, 40), job(STARVED, 10, seconds=1), "unclear"),
}


@pytest.mark.parametrize(("before", "after", "expected"), CHANGES.values(), ids=CHANGES)
def test_the_change_is_measured_by_what_counts_the_work(before, after, expected):
    found = change(before, after)

    assert " ".join([found.result, *([found.measure, f"{found.speedup:.1f}"] if found.measure else [])]) == expected
    assert found.regression is (found.result == "slower")


def test_with_fewer_larger_steps_it_is_the_small_ones_that_are_behind():
    small, large = job(STARVED, 1200, "launch-bound", upload=64 * KIB), job(FULL, 200, upload=2048 * KIB)

    comparison = compared(small, large)

    assert (comparison.slower, [id for id, _ in causes(comparison)]) == ("a", ["launch-bound", "smaller-steps"])
    assert "take in 32 times the data, so uploads measure the work: 200 steps/s against 1,200" in printed(comparison)


def test_two_pods_that_get_as_much_done_are_still_told_that_their_steps_differ():
    comparison = compared(job(FULL, 20, upload=2048 * KIB), job(FULL, 40))

    assert (comparison.outcome, causes(comparison)) == ("no-gap", [("larger-inputs", None)])
    assert "ALSO     slow does more work in each step" in printed(comparison)


def test_a_hang_is_a_regression_and_cures_nothing():
    hung = replace(job((100, 0, 0), 0, "hung"), calls=())

    found = change(job(STARVED, 10, "input-starved"), hung)

    assert (found.result, found.speedup, found.regression) == ("slower", 0, True)
    assert (found.gone, [each.id for each in found.new]) == ((), ["hung"])
    assert change(hung, hung).headline == "Neither makes progress"


def test_more_processes_are_not_judged_by_the_pace_of_each():
    one = job(BUSY, 40)
    two = replace(job(STARVED, 30), processes=(one.processes[0], replace(one.processes[0], id=2)))

    assert change(one, two).result == "unclear"


def test_the_next_bottleneck_is_new_but_no_regression():
    found = change(job(STARVED, 10, "input-starved", "memory-growth"), job(BUSY, 40, "sync-bound", "memory-growth"))

    assert [[each.id for each in found.gone], [each.id for each in found.new]] == [["input-starved"], ["sync-bound"]]
    assert not found.regression


@pytest.mark.parametrize(
    ("fields", "gone", "new", "regression"),
    [
        ({"cause": "sticky"}, 1, 1, False),
        ({"cause": None}, 0, 0, False),
        ({"severity": "critical"}, 0, 1, True),
        ({"severity": "info"}, 1, 0, False),
    ],
)
def test_a_finding_is_new_if_its_cause_changed_or_it_grew_critical(fields, gone, new, regression):
    before = with_finding(job(BUSY, 40, "cuda-errors"), cause="out-of-memory")

    found = change(before, with_finding(before, **fields))

    assert (len(found.gone), len(found.new), found.regression) == (gone, new, regression)


def test_the_size_of_launches_is_not_fooled_by_a_step_that_repeats():
    step = [traces.event(grid_x=blocks, block_x=128) for blocks in (1, 100)]
    copies = traces.batch(traces.event(traces.UPLOAD, grid_x=0))

    summary = summarize([traces.start(), copies, *[traces.batch(*step * 128)] * 30])

    assert summary.threads_per_launch == pytest.approx(1280, rel=0.1)


@pytest.mark.parametrize(
    ("before", "after", "flags", "result", "code"),
    [
        ("resnet-0", "resnet-1", [], "slower", 0),
        ("resnet-0", "resnet-1", ["--fail-on", "regression"], "slower", 3),
        ("resnet-1", "resnet-0", ["--fail-on", "inconclusive"], "faster", 0),
        ("resnet-0", None, ["--fail-on", "regression"], "unclear", 0),
        ("resnet-0", None, ["--fail-on", "inconclusive"], "unclear", 3),
    ],
)
def test_fail_on_sets_the_exit_code_after_the_answer_is_printed(tmp_path, before, after, flags, result, code):
    second = recording_of(after) if after else saved(tmp_path / "short.gpudebug", traces.training(1))

    done = gpu_debug("compare", recording_of(before), second, "-o", "json", *flags)

    assert (json.loads(done.stdout)["change"]["result"], done.returncode) == (result, code)
