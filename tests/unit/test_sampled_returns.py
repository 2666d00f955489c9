"""Launches counted at entry, with a sample of their returns; and traces with no returns at all."""

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.events import EventBatch, EventFlag
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.totals import CallTotals, ErrorTotals, Interval
from kubectl_gpudebug.records.trace import BlindSpot
from tests.unit import queued_job as q
from tests.unit import traces as t
from tests.unit.scrapes import Node
from tests.unit.test_plain_views import shown

SKIPPED = EventFlag.UNTIMED | EventFlag.RETURN_SKIPPED


def launching(number, timed, failed=0, *others):
    call = replace(t.timed(t.LAUNCH, (timed, 4000)), count=10_000) if timed else CallTotals(t.LAUNCH, 10_000)
    errors = [ErrorTotals(t.LAUNCH, 1, "CUDA_ERROR_INVALID_VALUE", failed)] * bool(failed)
    return t.interval(number, t.totals(calls=[call, *others], errors=errors))


def test_durations_and_errors_are_scaled_from_the_sample_and_say_so():
    records = [t.start(), launching(0, 0), launching(1, 1000, 20)]
    summary = summarize(records)

    (call,), (error,), (finding,) = summary.calls, summary.errors, summary.findings
    assert (call.count, call.timed_count, call.total_ns, call.estimated_count) == (20_000, 1000, 80_000_000, None)
    assert (error.count, error.estimated_count) == (20, 400)
    assert (finding.severity, finding.title.startswith("At least 20 calls")) == ("warning", True)
    assert "about 400 in all" in finding.evidence[0]


def test_errors_from_a_time_when_every_return_was_seen_are_not_scaled():
    assert summarize([t.start(), launching(0, 500), launching(1, 10_000, 7)]).errors[0].estimated_count == 7


def test_a_clean_sample_does_not_say_that_no_call_failed():
    unsampled = summarize([t.start(), launching(0, 0, 0, t.timed(t.SYNC, (5, 9000)))])

    assert [call.errors for call in unsampled.calls] == [None, 0]
    assert "none in the 5% of calls whose result was seen" in shown("report", [t.start(), launching(0, 500)])


def test_the_monitors_error_series_are_scaled_and_never_vanish():
    node = Node()
    sink = node.trace([t.start(), BlindSpot("sampled-returns", "Sampled")])
    errors = []
    for number in range(4):
        sink.add(launching(number, *((1000, 5) if number % 2 else (0,))))
        errors.append(node.scrape().value("estimated_cuda_errors_total"))

    assert errors == [0, 100, 100, 200]
    assert node.scrape().value("cuda_call_duration_seconds_count") == 2000


def without_launch_returns(record):
    if isinstance(record, EventBatch):
        return t.batch(*(e._replace(duration_ns=0, flags=SKIPPED) if e.api == t.LAUNCH else e for e in record))
    if isinstance(record, Interval):
        (totals,) = record.processes
        calls = tuple(replace(call, histogram=()) if call.api == t.LAUNCH else call for call in totals.calls)
        return replace(record, processes=(replace(totals, calls=calls),))
    return record


def test_pace_and_steps_are_found_without_the_returns_of_launches():
    job = q.Job(q.training(load_ms=70))

    summary = summarize(map(without_launch_returns, q.records(job)))

    assert [finding.id for finding in summary.findings] == ["input-starved"]
    assert summary.time.host_stall_pct == pytest.approx(job.stall_pct, abs=3)
    assert summary.processes[0].pace.steps_per_s == pytest.approx(job.steps / 4, rel=0.05)


def test_a_process_with_no_return_probes_keeps_a_busy_gpu_from_being_called_healthy():
    records = [t.start()]
    for number in range(6):
        entered = t.totals(2, calls=[CallTotals(t.LAUNCH, 5)])
        records += GpuSample("GPU-0", 0, 95), t.interval(number, t.launches(h1=100), entered)

    assert summarize(records).inconclusive_reason.startswith("Without return probes")
