"""The agent's share of a CPU quota that the pod uses up."""

import pytest

from kubectl_gpudebug.analysis.job.missing_ranks import is_lost
from kubectl_gpudebug.analysis.job.totals import add_up
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.trace import TraceEnd
from tests.unit import queued_job as q
from tests.unit import traces as t
from tests.unit.test_plain_views import shown


def test_a_trace_that_left_for_the_quota_is_cut_short_and_says_why():
    summary = summarize([*q.records(q.Job(q.training(kernels=10, kernel_us=5000))), TraceEnd("cpu-quota")])
    report = shown("report", t.training(), "cpu-quota", "It took 12% of 200m")

    assert (summary.verdict, is_lost(summary)) == ("inconclusive", True)
    assert ("uses up its CPU limit" in report, "It took 12% of 200m" in report) == (True, True)


@pytest.mark.parametrize(("quota_pct", "text"), [(4.0, "overhead 4.5% (2.0% CPU quota),"), (0.8, "overhead 4.5%,")])
def test_the_mean_share_is_shown_when_it_matters(quota_pct, text):
    records = [t.start(), t.interval(0, overhead_pct=4), t.interval(1, overhead_pct=5, quota_overhead_pct=quota_pct)]

    assert add_up("ml", [summarize(records)]).tracer.quota_overhead_pct == quota_pct / 2
    assert text in shown("report", records)
