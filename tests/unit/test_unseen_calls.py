"""The agent's own estimate of the calls in untraced time, and time that it finds late."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.job.totals import add_up
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.totals import CopyTotals, Interval, UnseenCalls
from kubectl_gpudebug.views.html.report import html_report
from tests.unit import queued_job as q
from tests.unit import traces as t
from tests.unit.scrapes import Node
from tests.unit.test_many_workers import folded
from tests.unit.test_plain_views import shown

FIFTH = t.HALF // 5


def seen(number, launches, *unseen, traced_ns=FIFTH, present_ns=t.HALF):
    totals = t.launches(h1=launches) if launches else t.totals()
    return t.interval(number, replace(totals, traced_ns=traced_ns, present_ns=present_ns, unseen=UnseenCalls(*unseen)))


def revised():
    """1,000 calls seen and 500 unseen in 1 s, where coverage alone would give 5,000."""
    copying = t.totals(1, FIFTH, calls=[t.timed(t.UPLOAD, (200, 9000))], copies=[CopyTotals("HtoD", 200, 2000)])
    revision = replace(copying, unseen=UnseenCalls(-1500, 0, -1000))
    return [t.TARGET, t.process(), t.start(), seen(0, 800, 2000, 100, 3000), t.interval(1, revision)]


def test_the_estimate_is_shared_among_the_rows_with_its_range():
    summary = summarize(revised())

    rows = [(row.estimated_count, row.estimated_count_range, row.per_s) for row in (*summary.calls, *summary.kernels)]
    assert rows == [(1200, (880, 2400), 1200), (300, (220, 600), 300), (1200, (880, 2400), 1200)]
    assert (summary.copies[0].estimated_bytes, summary.copies[0].estimated_count_range) == (3000, (220, 600))
    assert summary.processes[0].calls == summary.calls


def test_a_job_adds_ranges_up_unless_a_pod_has_an_estimate_without_one():
    new, whole = summarize(revised()), summarize([t.start(), t.interval(0, t.launches(h1=20))])
    old = summarize([t.start(), t.interval(0, t.launches(traced_ns=FIFTH, h1=20))])

    assert (old.calls[0].estimated_count, old.calls[0].estimated_count_range) == (100, None)
    assert add_up("ml", [new, whole, new]).calls[0].estimated_count_range == (1780, 4820)
    assert add_up("ml", [new, old]).calls[0].estimated_count_range is None


def test_the_reports_give_the_range_when_coverage_is_low():
    text = "about 1,500 calls in all, between 1,100 and 3,000"

    assert text in " ".join(shown("report", revised()).split())
    assert text in html_report(summarize(revised()), ())
    assert "in all" not in shown("report", [t.start(), seen(0, 900, 100, 0, 200, traced_ns=t.HALF * 9 // 10)])


def test_steps_and_threads_follow_the_estimate():
    records = list(q.records(q.Job(q.training(kernels=10, kernel_us=5000)), traced_every=2))
    idle_when_untraced = [
        replace(each, processes=(replace(each.processes[0], unseen=UnseenCalls()),))
        if isinstance(each, Interval)
        else each
        for each in records
    ]

    scaled, told = (summarize(each).processes[0].pace for each in (records, idle_when_untraced))

    assert told.steps_per_s == pytest.approx(scaled.steps_per_s / 2, rel=0.01)
    assert told.threads[0].calls_per_s == pytest.approx(scaled.threads[0].calls_per_s / 2, rel=0.01)


def test_recent_rates_follow_the_estimate_and_survive_its_revision():
    intervals = [seen(number, 100, 100) for number in range(9)] + [seen(9, 100, -400)]
    fold = folded([t.start(), *intervals])

    assert [fold.window([each]).tables.calls[0].per_s for each in intervals[-2:]] == [400, 300]
    assert [span.launches / span.traced_s for span in fold.timeline.spans[-2:]] == pytest.approx([400, 300])


def test_the_monitors_counter_carries_a_revision_as_a_debt_and_its_gauge_stays_up():
    node = Node()
    sink = node.trace([t.start(), t.process()])
    counts, rates = [], []
    for number in range(60):
        sink.add(seen(number, 10, -2500 if number == 30 else 100))
        scrape = node.scrape()
        counts.append(scrape.value("estimated_cuda_calls_total", operation="launch"))
        rates.append(scrape.value("estimated_launches_per_second"))

    assert min(after - before for before, after in pairwise(counts)) == pytest.approx(10)
    assert counts[-1] == pytest.approx(600 + 5900 - 2500)
    assert (rates[29], rates[-1]) == pytest.approx((220, 220))
    assert min(rates) > 100


def test_time_found_late_is_counted_once():
    late = seen(4, 100, 400, traced_ns=t.HALF, present_ns=5 * t.HALF)
    quiet = [seen(number, 0, traced_ns=t.HALF) for number in range(4)]

    for before in ([t.interval(number) for number in range(4)], quiet):  # a process, or its library
        fold = folded([t.start(), *before, late])
        summary = fold.summary()
        assert (summary.calls[0].per_s, summary.processes[0].calls[0].per_s) == (200, 200)
        assert (summary.tracer.coverage_pct, fold.window([late]).tables.calls[0].per_s) == (20, 200)


def test_calls_in_an_interval_with_no_traced_time_count():
    records = [t.start(), t.process(), seen(0, 10, 90, 0, 90, traced_ns=0)]
    node = Node()
    node.trace(records)

    assert (summarize(records).calls[0].estimated_count, node.scrape().value("estimated_launches_per_second")) == (
        100,
        200,
    )
