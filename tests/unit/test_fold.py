import gc
import json
import tracemalloc
from io import StringIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.text import Text

from kubectl_gpudebug.analysis.aggregate import call_totals, kernel_handles, processes
from kubectl_gpudebug.analysis.aggregate.single_calls import LAST_CALLS
from kubectl_gpudebug.analysis.comparison.answer import compare_summaries
from kubectl_gpudebug.analysis.summarize import Fold, summarize
from kubectl_gpudebug.records.events import EVENT, EventBatch
from kubectl_gpudebug.records.gpu import Gpu, GpuProcess, GpuSample, Xid
from kubectl_gpudebug.records.totals import OTHER_KERNELS, CallTotals, CopyTotals, ErrorTotals, KernelTotals
from kubectl_gpudebug.records.trace import BlindSpot, ProcessExit
from kubectl_gpudebug.views.comparison import print_comparison
from kubectl_gpudebug.views.explanation import print_explanation
from kubectl_gpudebug.views.live.feed import Feed
from kubectl_gpudebug.views.live.layout import draw
from kubectl_gpudebug.views.live.rows import Choices
from kubectl_gpudebug.views.ndjson import stream_ndjson
from kubectl_gpudebug.views.report import print_report
from kubectl_gpudebug.views.stream import stream_text
from tests.unit import traces
from tests.unit.traces import ALLOC, HALF, LAUNCH, SYNC, interval, launches, name, process, start, timed, totals


def launches_by_name(tables):
    return {(kernel.name, kernel.named): kernel.count for kernel in tables.kernels}


def test_totals_add_up_over_intervals_and_processes():
    summary = summarize(traces.training(intervals=4, processes=2))

    launch = summary.calls[0]
    assert (launch.api, launch.count, launch.per_s, launch.estimated_count) == ("cuLaunchKernel", 24_000, 12_000, None)
    assert [(copy.direction, copy.count, copy.bytes) for copy in summary.copies] == [
        ("HtoD", 80, 8 * (190 << 20)),
        ("DtoH", 80, 320),
    ]
    assert [(error.api, error.name, error.count) for error in summary.errors] == [
        ("cuMemAlloc", "CUDA_ERROR_OUT_OF_MEMORY", 2)
    ]
    assert [each.calls[0].count for each in summary.processes] == [12_000, 12_000]
    assert (summary.duration_s, summary.tracer.coverage_pct, summary.tracer.overhead_pct) == (2, 100, 0.8)


def test_summarising_on_the_way_does_not_change_the_result():
    fold = Fold()
    for record in traces.training(intervals=3):
        fold.add(record)
        fold.summary()

    assert fold.summary() == summarize(traces.training(intervals=3))


@pytest.mark.parametrize(("slow_calls", "p99_ns"), [(1, 5_000), (2, 80_000_000)])
def test_percentiles_come_from_the_histograms_of_all_intervals(slow_calls, p99_ns):
    fast = interval(0, totals(calls=[timed(SYNC, (100 - slow_calls, 5_000))]))
    slow = interval(1, totals(calls=[timed(SYNC, (slow_calls, 80_000_000))]))

    (call,) = summarize([start(), fast, slow]).calls

    assert call.p50_ns == pytest.approx(5_000, rel=1 / 16)
    assert call.p99_ns == pytest.approx(p99_ns, rel=1 / 16)


def test_without_return_probes_durations_and_failures_are_unknown():
    seen = totals(calls=[CallTotals(LAUNCH, 9)], copies=[CopyTotals("HtoD", 1, 64)])

    summary = summarize([start(return_probes=False), interval(0, seen)])

    (call,) = summary.calls
    assert (call.count, call.errors, call.total_ns, call.p50_ns, call.p99_ns) == (9, None, None, None, None)
    assert summary.errors is None
    assert summary.copies[0].failed_bytes is None


def test_failures_are_unknown_for_just_the_process_that_has_no_return_probes():
    summary = summarize([start(), interval(0, launches(1, h1=5), totals(2, calls=[CallTotals(LAUNCH, 9)]))])

    assert [(each.errors, each.calls[0].errors) for each in summary.processes] == [((), 0), (None, None)]


def test_no_probes_means_unknown_calls_and_a_quiet_job_means_none():
    blind = summarize([start("none"), process(), interval(0)])
    quiet = summarize([start(), process(), interval(0, totals())])

    assert (blind.calls, blind.kernels, blind.copies, blind.errors, blind.processes[0].calls) == (None,) * 5
    assert (quiet.calls, quiet.kernels, quiet.copies, quiet.errors, quiet.processes[0].calls) == ((),) * 5


def test_a_process_that_was_never_traced_has_unknown_calls():
    summary = summarize([start(), interval(0, launches(1, h1=5), totals(2, traced_ns=0))])

    assert [each.calls is None for each in summary.processes] == [False, True]
    assert summary.tracer.coverage_pct == 100


def test_partial_coverage_scales_each_process_by_its_own_share_and_keeps_counts_observed():
    summary = summarize([start(), interval(0, launches(1, HALF // 10, h1=100), launches(2, HALF, h1=100))])

    (call,) = summary.calls
    assert (call.count, call.estimated_count, call.per_s) == (200, 1100, 2200)
    assert [(each.calls[0].per_s, each.calls[0].estimated_count) for each in summary.processes] == [
        (2000, 1000),
        (200, None),
    ]
    assert summary.tracer.coverage_pct == 55


def test_the_rate_of_a_lone_process_found_late_is_also_the_rate_of_the_target():
    summary = summarize([start(), interval(0, totals(1, HALF // 5, HALF // 5, calls=[CallTotals(LAUNCH, 100)]))])

    assert summary.calls[0].per_s == summary.processes[0].calls[0].per_s == 1000


def test_coverage_is_not_rounded_up_to_complete():
    assert summarize([start(), interval(0, launches(1, HALF - 1, h1=1))]).tracer.coverage_pct < 100


def test_kernels_merge_by_name_even_when_the_name_comes_late():
    first = interval(0, launches(1, h1=1, h2=10), launches(2, h9=100))
    names = [name(1, "gemm"), name(2, "gemm"), name(9, "gemm", process=2)]

    summary = summarize([start(), first, *names, interval(1, launches(1, h1=1000))])

    assert launches_by_name(summary) == {("gemm", True): 1111}
    assert launches_by_name(summary.processes[1]) == {("gemm", True): 100}


def test_an_unnamed_kernel_goes_by_its_library_or_its_handle_until_it_is_named():
    records = [start(), name(1, "libcublas.so.12", named=False), interval(0, launches(h1=3, h255=2, h0=1))]

    assert launches_by_name(summarize(records)) == {
        ("libcublas.so.12", False): 3,
        ("0xff", False): 2,
        ("(other kernels)", False): 1,
    }
    assert launches_by_name(summarize([*records, name(1, "gemm")]))["gemm", True] == 3


def test_a_reused_handle_keeps_its_earlier_launches_under_the_earlier_name():
    records = [start(), interval(0, launches(h1=3)), name(1, "old"), name(1, "new"), interval(1, launches(h1=4))]

    assert launches_by_name(summarize(records)) == {("old", True): 3, ("new", True): 4}


def test_captured_launches_are_apart_from_those_that_ran():
    (kernel,) = summarize([start(), interval(0, totals(kernels=[KernelTotals(1, 2, captured=7)]))]).kernels

    assert (kernel.count, kernel.captured, kernel.per_s) == (2, 7, 4)


def test_copies_say_what_was_inferred():
    copies = [CopyTotals("HtoD", 1, 10, host_memory="pinned"), CopyTotals("HtoD", 2, 30, 5, True, "pageable")]

    (copy,) = summarize([start(), interval(0, totals(copies=copies))]).copies

    assert (copy.count, copy.bytes, copy.failed_bytes, copy.inferred_direction_count) == (3, 40, 5, 2)
    assert (copy.inferred_pinned_bytes, copy.inferred_pageable_bytes) == (10, 30)


def test_gpu_readings_skip_what_nvml_could_not_give():
    samples = [GpuSample("a", 0, 80, 900), GpuSample("a", 1, None, 100), GpuSample("a", 2, 20, 500)]

    (gpu,) = summarize([Gpu("a"), *samples, Xid("a", 3, 79), Xid("a", 4, 79)]).gpus

    assert (gpu.utilization_pct, gpu.memory_used_bytes, gpu.memory_peak_bytes) == (50, 500, 900)
    assert (gpu.power_w, gpu.throttle_reasons) == (None, None)
    assert [(xid.code, xid.count) for xid in gpu.xids] == [(79, 2)]


def test_processes_get_their_gpus_through_the_pids_that_nvml_sees():
    records = [
        process(1, pid=7, agent_pid=7000),
        process(2, pid=8),
        process(3, pid=9),
        GpuSample("a", 0, processes=(GpuProcess(7000, 100),)),
        GpuSample("b", 0, processes=(GpuProcess(7, 1), GpuProcess(8, 200))),
    ]

    found = [(each.gpu_uuids, each.gpu_memory_used_bytes) for each in summarize(records).processes]

    assert found == [(("a",), 100), (("b",), 200), (None, None)]


def test_a_blind_spot_can_be_replaced_and_withdrawn():
    records = [BlindSpot("a", "one"), BlindSpot("b", "two"), BlindSpot("a", "three"), BlindSpot("b", "")]

    assert summarize(records).blind_spots == ("three",)


def test_only_the_last_calls_are_kept():
    fold = Fold()
    fold.add(start())
    for first in range(0, 3 * LAST_CALLS, 500):
        fold.add(traces.batch(*(traces.event(tid=tid) for tid in range(first, first + 500))))

    assert [call.tid for call in fold.decode(fold.calls.last)] == list(range(2 * LAST_CALLS, 3 * LAST_CALLS))


def test_memory_stops_growing_and_totals_stay_exact_as_processes_and_kernels_churn(monkeypatch):
    monkeypatch.setitem(processes.MAX_PROCESSES, "callers", 4)
    monkeypatch.setattr(call_totals, "MAX_KERNELS", 20)
    monkeypatch.setattr(kernel_handles, "MAX_HANDLES", 50)
    monkeypatch.setattr(kernel_handles, "MAX_NAME_CHARACTERS", 20_000)
    fold = Fold()
    fold.add(start())

    def churn(ids):
        for id in ids:
            fold.add(process(id))
            fold.add(name(id, f"kernel_{id}", process=id))
            fold.add(name(id, f"long_lived_{id}", process=0))
            fold.add(BlindSpot(str(id), "text"))
            fold.add(GpuSample("a", id, 50, processes=(GpuProcess(id % 100),)))
            fold.add(interval(id, launches(0, **{f"h{id}": 2}), launches(id, **{f"h{id}": 1})))
            fold.add(ProcessExit(id, 0))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        settled, later = churn(range(1, 401)), churn(range(401, 1601))
    finally:
        tracemalloc.stop()

    summary = fold.summary()
    assert later < settled * 1.2
    assert summary.calls[0].count == sum(kernel.count for kernel in summary.kernels) == 3 * 1600
    assert len(summary.processes) == 4
    assert "1,597 of the processes are not listed" in summary.blind_spots[-1]


def test_a_call_with_an_api_that_was_never_declared_still_counts():
    calls = [CallTotals(999, 3), CallTotals(-1, 4, histogram=((10**12, 4),))]

    (call,) = summarize([start(), interval(0, totals(calls=calls))]).calls

    assert (call.api, call.count, call.p50_ns) == ("unknown", 7, None)


NUMBER = st.integers(-2, ALLOC + 2) | st.integers(-(2**63), 2**64 - 1)
MAYBE = st.none() | NUMBER
READING = st.none() | st.floats()
TEXT = st.text(max_size=8)


def few(*arguments):
    return st.lists(st.builds(*arguments), max_size=2).map(tuple)


TOTALS = st.builds(
    totals,
    st.integers(0, 2),
    NUMBER,
    NUMBER,
    calls=few(CallTotals, NUMBER, NUMBER, NUMBER, few(lambda *pair: pair, NUMBER, NUMBER), NUMBER, NUMBER),
    errors=few(ErrorTotals, NUMBER, NUMBER, TEXT, NUMBER),
    kernels=few(KernelTotals, NUMBER | st.just(OTHER_KERNELS), NUMBER, NUMBER),
    copies=few(CopyTotals, st.just("HtoD"), NUMBER, NUMBER, NUMBER, st.booleans(), st.just("pinned")),
)
NONSENSE = st.one_of(
    st.builds(traces.Interval, NUMBER, NUMBER, st.lists(TOTALS, max_size=2).map(tuple), NUMBER, READING),
    st.builds(EventBatch, st.binary(min_size=EVENT.size, max_size=EVENT.size)),
    st.builds(name, NUMBER, TEXT, st.integers(0, 2), st.booleans()),
    st.builds(Gpu, st.sampled_from("ab"), TEXT, MAYBE, TEXT, MAYBE, READING),
    st.builds(GpuSample, st.sampled_from("ab"), NUMBER, READING, MAYBE, READING, READING, MAYBE),
    st.builds(ProcessExit, NUMBER, NUMBER),
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(NONSENSE, min_size=3, max_size=8))
def test_every_view_survives_nonsense_in_records(nonsense):
    records = [start(), *nonsense]
    lines = StringIO()

    summary = stream_ndjson(traces.finished(records), lines)
    print_report(summary, StringIO())
    print_explanation(summary, StringIO())
    print_comparison(compare_summaries("a", summary, "b", summarize(traces.training(6))), StringIO())
    feed = Feed(source := traces.finished(records))
    feed.start(on_end=source.ended.set)
    assert source.ended.wait(60)

    assert stream_text(traces.finished(records), StringIO()) == summary
    assert json.loads(lines.getvalue().splitlines()[-1], parse_constant=pytest.fail)["type"] == "summary"
    assert len(draw(feed.snapshot(), Choices(), Text(), 160, 45).lines) == 45
