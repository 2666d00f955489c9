"""collective-wait among the ranks of one process tree, through real probes."""

import json
import subprocess

from tests.bed.cluster import PLUGIN
from tests.findings.scenario import diagnose_scenario, found
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, scenario_command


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
    assert 30 < first.cost_pct < 85
    assert "sync-bound" not in found(summary)


def test_ranks_that_keep_step_wait_for_nobody(tmp_path):
    state = install_driver(tmp_path / "driver", gpus=3)
    with Program(scenario_command("data-parallel", "--processes", 3), state) as job:
        flags = ("--pid", str(job.pid), "--trust-nvml", "--duration", "3.5s", "-o", "json")
        run = subprocess.run([PLUGIN, "explain", *flags], capture_output=True, text=True, check=True)
    summary = json.loads(run.stdout)

    assert run.stderr.startswith(f"Tracing process {job.pid} for 3.5 s")
    reducing = [each for each in summary["processes"] if "ncclAllReduce" in (call["api"] for call in each["calls"])]
    assert {each["rank"] for each in reducing} == {0, 1, 2}
    assert "collective-wait" not in (finding["id"] for finding in summary["findings"])
