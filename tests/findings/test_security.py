import os
import signal
import subprocess
import sys

import pytest

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.commands.files.security import SecurityFiles
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import TraceEnd
from tests.findings.scenario import diagnose_scenario, found, trace_scenario, warnings
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, scenario_command
from tests.probes.test_guard import folder_on_disk  # noqa: F401 (a fixture)
from tests.probes.tracing import Trace
from tests.unit.traces import Source

SECURITY = {"suspected-mining", "unapproved-kernel", "d2h-spike"}
# The tracer leaves "lo" out of a pod's traffic. In a private namespace, a renamed loopback stands for its link.
OWN_NETWORK = ("unshare", "--net", "sh", "-c", 'ip link set lo name eth0 && ip link set eth0 up && exec "$@"', "sh")


def only(summary, id):
    (finding,) = (finding for finding in summary.findings if finding.id == id)
    return finding


def test_a_miner_is_critical_and_departs_from_a_baseline_that_a_notebook_keeps_to(tmp_path):
    notebook = trace_scenario(tmp_path / "a", "matmul-notebook", seconds=3)
    miner = trace_scenario(tmp_path / "b", "miner", seconds=3)
    path = tmp_path / "baseline.yaml"
    SecurityFiles(None, path, None, None, overwrite=False).save(summarize(notebook))
    files = SecurityFiles(path, None, None, None, overwrite=False)

    assert SECURITY.isdisjoint(warnings(summarize(files.added_to(Source(notebook)))))
    summary = summarize(files.added_to(Source(miner)))
    assert "kawpow_search" in only(summary, "unapproved-kernel").evidence[0]
    mining = only(summary, "suspected-mining")
    assert mining.severity == "critical"
    assert mining.title.endswith("kernel names and behaviour")
    digest = subprocess.check_output(["sha256sum", sys.executable], text=True).split()[0]
    assert f"SHA-256 {digest}" in mining.evidence[1]


def test_a_stripped_miner_is_picked_out_beside_real_training(tmp_path):
    summary = diagnose_scenario(tmp_path, "miner", "--stripped", "--beside-training", seconds=3.5)

    (miner,) = (process for process in summary.processes if not any(kernel.named for kernel in process.kernels))
    assert len(summary.processes) == 2
    mining = only(summary, "suspected-mining")
    assert mining.severity == "warning"
    assert mining.title == f"Process {miner.pid} may be mining cryptocurrency, going by its behaviour"


def test_an_unnamed_matmul_loop_is_quiet_and_inconclusive_once_the_agent_is_killed(tmp_path):
    command = scenario_command("matmul-notebook", "--unnamed")
    with Program(command, install_driver(tmp_path)) as program, Trace(program.pid, trust_nvml=True) as trace:
        wait_s(trace, 3)
        before = trace.summary
        os.kill(trace.channel.pid, signal.SIGKILL)
        trace.wait(lambda: trace.all(TraceEnd), "the end")

    assert not any(kernel.named for kernel in before.kernels)
    assert SECURITY.isdisjoint(found(before))
    after = trace.summary
    assert after.end.reason == "agent-failed"
    assert after.verdict == ("problem" if warnings(after) else "inconclusive")  # a slow machine may raise a slowdown


@pytest.mark.parametrize(
    ("destination", "severity", "words"), [("disk", "info", "checkpoint"), ("", "warning", "sent")]
)
def test_weights_that_go_to_disk_read_differently_from_weights_that_leave(folder_on_disk, destination, severity, words):  # noqa: F811
    arguments = ("--checkpoint", folder_on_disk / "weights") if destination else ("--upload",)
    command = [*OWN_NETWORK, *scenario_command("weights-copy", *arguments)]
    with Program(command, install_driver(folder_on_disk / "driver")) as program, Trace(program.pid) as trace:
        wait_s(trace, 1.5)
        assert "d2h-spike" not in found(trace.summary)
        os.kill(program.pid, signal.SIGUSR1)
        program.receive()
        trace.wait_intervals(3)

    spike = only(trace.summary, "d2h-spike")
    assert spike.severity == severity
    assert words in spike.title
    assert ("127.0.0.1:" in spike.evidence[0]) == (not destination)


def wait_s(trace, seconds):
    trace.wait(lambda: sum(i.end_ns - i.start_ns for i in trace.all(Interval)) >= seconds * 1e9, "the trace")
