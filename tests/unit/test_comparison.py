import json
from io import StringIO

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.comparison.answer import compare_summaries
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.host import Activity, HostSummary
from kubectl_gpudebug.analysis.model.time_split import ProcessPace, TimeSplit
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.gpu import Gpu, GpuSample
from kubectl_gpudebug.records.totals import CopyTotals, KernelTotals
from kubectl_gpudebug.records.trace import Target, TraceEnd
from kubectl_gpudebug.views.comparison import print_comparison
from kubectl_gpudebug.views.json import print_json
from tests.unit import traces
from tests.unit.traces import HALF, timed, totals

GRAPH = len(traces.APIS)


def job(split, steps, *found, launches=100, graphs=0, upload=1 << 20, seconds=10, coverage=1.0, kernel="gemm"):
    """`split` is busy, stalled and between calls. The counts and sizes are a step's."""
    seen = steps * coverage / 2
    calls = [timed(traces.LAUNCH, (round(seen * launches), 4000))]
    calls += [timed(GRAPH, (round(seen * graphs), 9000))] if graphs else []
    tables = {
        "calls": calls,
        "kernels": [KernelTotals(1, round(seen * launches))],
        "copies": [CopyTotals("HtoD", 1, round(seen * upload))],
    }
    start = replace(traces.start(), apis=(*traces.APIS, Api("cuGraphLaunch", "graph", "driver")))
    records = [traces.TARGET, Gpu("GPU-0", "Example"), traces.process(), start, traces.name(1, kernel)]
    for number in range(2 * seconds):
        records.append(GpuSample("GPU-0", 0, split[0], sm_clock_mhz=1980))
        records.append(traces.interval(number, totals(traced_ns=round(HALF * coverage), **tables)))
    summary = summarize(records)
    findings = [Finding(id=id, severity="warning", title=f"It is {id}", evidence=("Seen",), fix="Mend") for id in found]
    return replace(
        summary,
        findings=tuple(findings),
        time=TimeSplit(**dict(zip(TimeSplit.__struct_fields__[:3], split, strict=True))),
        processes=(replace(summary.processes[0], pace=ProcessPace(steps_per_s=steps)),),
    )


def compared(slow, fast):
    """Every test also checks that the order of the arguments changes nothing."""
    one, other = compare_summaries("slow", slow, "fast", fast), compare_summaries("fast", fast, "slow", slow)
    for field in ("outcome", "headline", "notes", "gap_pct", "differences"):
        assert getattr(one, field) == getattr(other, field)
    assert (one.slower, other.slower) in (("a", "b"), (None, None))
    return one


def causes(comparison):
    return [(difference.id, difference.share_pct) for difference in comparison.differences]


def printed(comparison):
    print_comparison(comparison, out := StringIO())
    return out.getvalue()


BUSY = (80, 4, 16)
UNKNOWN = (None, None, None)


def test_the_cause_that_costs_most_leads_whatever_the_order_of_findings():
    comparison = compared(job((20, 66, 14), 10, "sync-bound", "input-starved"), job(BUSY, 40))

    assert (comparison.outcome, comparison.gap_pct) == ("explained", 75)
    assert causes(comparison) == [("input-starved", 65), ("sync-bound", 10)]
    assert printed(comparison).startswith(
        "FASTER   fast is 4.0 times as fast as slow\n"
        "  Why    40 steps/s against 10\n"
        "  Gone   slow: It is sync-bound (sync-bound)\n"
        "  Gone   slow: It is input-starved (input-starved)\n\n"
        "CAUSE    slow stalls waiting for the host\n"
        "  Gap    slow is behind fast: GPU busy 20% against 80%, 10 steps/s against 40\n"
        "  Cost   About 65% of its wall time\n"
        "  Why    Host stalls take 66% of its time, against 4% in fast\n"
        "         Seen\n"
        "  Fix    Mend\n\nALSO     slow loses more time to syncs"
    )
    assert "14% of its time, against 16% in fast, which does 4.0 times the work" in printed(comparison)


def test_a_problem_that_both_have_is_not_the_difference():
    slow, fast = job((60, 20, 20), 30, "launch-bound"), job((74, 1, 25), 37, "launch-bound")

    assert [id for id, _ in causes(compared(slow, fast))] == ["host-stalls"]


def test_length_and_coverage_make_no_gap():
    comparison = compared(job(BUSY, 40, seconds=4, coverage=0.25), job((82, 3, 15), 41, seconds=30))

    assert (comparison.outcome, comparison.differences) == ("no-gap", ())
    assert comparison.a.load.launches_per_step == comparison.b.load.launches_per_step == 100


def test_a_faster_gpu_that_does_the_same_work_with_ease_is_not_behind():
    comparison = compared(job(BUSY, 40), job((40, 44, 16), 40))

    assert comparison.outcome == "no-gap"
    assert "the GPU of slow is busier" in comparison.notes[0]


def test_kernels_without_names_are_not_taken_for_the_same_work():
    def nameless(summary):
        return replace(summary, kernels=tuple(replace(kernel, named=False) for kernel in summary.kernels))

    many_small, few_large = job((40, 4, 56), 40, launches=900, upload=0), job(BUSY, 40, upload=0)

    assert compared(nameless(many_small), nameless(few_large)).gap_pct == 50


def test_no_gap_still_tells_of_a_problem_in_both():
    text = printed(compared(job((20, 70, 10), 10, "input-starved"), job((21, 69, 10), 10, "input-starved")))

    assert text.startswith("NO GAP")
    assert "slow: It is input-starved" in text


@pytest.mark.parametrize(
    ("slow", "cause"),
    [
        (lambda: job((20, 76, 4), 10, "under-loaded"), "under-loaded"),
        (lambda: job((20, 50, 30), 10, "cpu-throttled"), "cpu-throttled"),
        (lambda: job((90, 2, 8), 20, "clock-throttled"), "clock-throttled"),
        (lambda: job((98, 0, 2), 10, "collective-wait"), "collective-wait"),
        (lambda: job((90, 2, 8), 10, upload=2 << 20), "larger-inputs"),
        (lambda: job((40, 2, 58), 20), "between-calls"),
        (lambda: replace(job((100, 0, 0), 0, "hung"), calls=()), "hung"),
        (lambda: job(UNKNOWN, 10, "cpu-throttled"), "cpu-throttled"),
    ],
)
def test_each_kind_of_gap_gets_its_cause_even_where_the_slower_gpu_is_busier(slow, cause):
    comparison = compared(slow(), job(BUSY, 40))

    assert (comparison.outcome, [id for id, _ in causes(comparison)]) == ("explained", [cause])


def test_eager_launches_are_told_from_graph_replays_though_they_make_more_calls():
    comparison = compared(
        job((30, 0, 70), 40, "launch-bound", launches=300), job((90, 0, 10), 120, launches=3, graphs=1)
    )

    assert comparison.differences[0].id == "eager-launches"
    assert comparison.b.load.graphs_per_step == 1


def test_a_gap_with_no_cause_lists_the_set_up_as_unproven():
    slow, fast = job((97, 1, 2), 20), job((96, 1, 3), 40)
    gpu = replace(slow.gpus[0], name="Older", sm_clock_mhz=1400, driver_version="535.1")
    slow = replace(slow, gpus=(gpu,), target=Target(node="node-b"), host=HostSummary(cpu_limit_cores=2))

    comparison = compared(slow, replace(fast, host=HostSummary()))

    assert (comparison.outcome, comparison.differences) == ("unexplained", ())
    assert [each.what for each in comparison.setup] == ["GPU model", "SM clock", "CPU limit", "node"]
    assert "not proven to matter\n  - GPU model: Older in slow, Example in fast" in printed(comparison)


@pytest.mark.parametrize(
    ("slow", "reason"),
    [
        (lambda: job((20, 70, 10), 10, seconds=1), "slow: Less than 2 s"),
        (lambda: job((20, 70, 10), 100, coverage=0.02), "slow: Too few of the calls"),
        (lambda: replace(job((0, 100, 0), 10), calls=()), "slow: No CUDA call"),
        (lambda: summarize([traces.TARGET, TraceEnd("not-traced", "it crashed")]), "could not be traced: it crashed"),
        (lambda: job(UNKNOWN, 0, kernel="other"), "how busy their GPUs were is unknown"),
    ],
)
def test_too_little_data_is_not_a_gap(slow, reason):
    comparison = compared(slow(), job(BUSY, 40))

    assert comparison.outcome == "inconclusive"
    assert reason in printed(comparison)


def test_hostile_text_stays_text():
    hostile = summarize(traces.training(text=traces.HOSTILE))
    comparison = compare_summaries(traces.HOSTILE, hostile, "核" * 200, job((99, 0, 1), 40))
    print_json(comparison, out := StringIO())

    assert (printed(comparison) + out.getvalue()).replace("\n", "").isprintable()
    assert json.loads(out.getvalue())["a"]["summary"]["target"]["pod"] == traces.HOSTILE


def test_a_neighbours_load_is_not_counted_as_a_pods_own_but_explains_its_gap():
    alone, shared = job((96, 2, 2), 10), job((100, 0, 0), 5, "shared-gpu")
    gpu = replace(shared.gpus[0], time=shared.time, own_utilization_pct=48, others_utilization_pct=52)

    comparison = compared(replace(shared, gpus=(gpu,)), alone)

    assert (comparison.a.busy_pct, comparison.b.busy_pct) == (48, 96)
    assert causes(comparison) == [("shared-gpu", 52)]


def test_a_pod_with_one_stuck_process_has_not_stopped_as_a_whole():
    pod = job((96, 2, 2), 10, "hung")
    [working] = pod.processes
    stuck = replace(working, id=2, calls=(), pace=None, activity=Activity(quiet_s=10, waiting_in="cuCtxSynchronize"))

    assert compared(replace(pod, processes=(working, stuck)), job((96, 2, 2), 10)).slower is None
