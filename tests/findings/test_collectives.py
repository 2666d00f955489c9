"""collective-wait among the ranks of one process tree, through real probes."""

from tests.findings.scenario import diagnose_scenario, found
from tests.gpusim.node import install_driver


def three_ranks(directory, *arguments):
    state = install_driver(directory / "driver", gpus=3)
    return diagnose_scenario(directory, "data-parallel", "--processes", 3, *arguments, seconds=3.5, state=state)


def test_a_rank_stuck_before_the_trace_began_is_named_and_its_peers_are_not_called_hung(tmp_path):
    summary = three_ranks(tmp_path, "--late-rank", 1)

    first = summary.findings[0]
    assert (first.id, first.title) == ("collective-wait", "2 ranks wait for rank 1")
    assert "(load_batch)" in first.evidence[0]
    assert "hung" not in found(summary)


def test_a_rank_that_is_late_for_every_step_is_named(tmp_path):
    summary = three_ranks(tmp_path, "--late-rank", 2, "--late-s", 0.2)

    first = summary.findings[0]
    assert first.id == "collective-wait"
    assert first.title.startswith("2 ranks wait for rank 2 about")
    assert 45 < first.cost_pct < 85
    assert "sync-bound" not in found(summary)


def test_ranks_that_keep_step_wait_for_nobody(tmp_path):
    summary = three_ranks(tmp_path)

    reducing = {each.rank for each in summary.processes if any(call.api == "ncclAllReduce" for call in each.calls)}
    assert reducing == {0, 1, 2}
    assert "collective-wait" not in found(summary)
