"""collective-wait among the ranks of one process tree."""

from tests.findings.recorded import summary_of
from tests.findings.scenario import found


def test_a_rank_stuck_before_the_trace_began_is_named_and_its_peers_are_not_called_hung():
    summary = summary_of("rank-stuck")

    first = summary.findings[0]
    assert (first.id, first.title) == ("collective-wait", "2 ranks wait for rank 1")
    assert "(load_batch)" in first.evidence[0]
    assert "hung" not in found(summary)


def test_a_rank_that_is_late_for_every_step_is_named():
    summary = summary_of("rank-late")

    first = summary.findings[0]
    assert first.id == "collective-wait"
    assert first.title.startswith("2 ranks wait for rank 2 about")
    assert 30 < first.cost_pct < 85
    assert "sync-bound" not in found(summary)


def test_ranks_that_keep_step_wait_for_nobody():
    summary = summary_of("ranks-in-step")

    reducing = [each for each in summary.processes if "ncclAllReduce" in (call.api for call in each.calls)]
    assert {each.rank for each in reducing} == {0, 1, 2}
    assert "collective-wait" not in found(summary)
