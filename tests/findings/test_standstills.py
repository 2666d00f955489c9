"""Jobs that give the GPU no work, each in its own way. Every one is a near miss for the others' findings."""

import shlex

import pytest

from kubectl_gpudebug.analysis.summarize import summarize
from tests.findings.scenario import diagnose_scenario, found, warnings
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, scenario_command
from tests.probes.tracing import Trace

OURS = {"hung", "idle", "under-loaded"}


def only(summary):
    [finding] = [finding for finding in summary.findings if finding.id in OURS]
    return finding


def test_a_sync_that_spins_since_before_the_attach_is_a_hang_at_full_utilisation(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUSIM_SPIN", "1")
    summary = diagnose_scenario(tmp_path, "pausing", "peer", seconds=9.0)

    finding = only(summary)
    assert summary.calls == ()
    assert (summary.verdict, finding.id, finding.severity) == ("problem", "hung", "warning")
    assert "GPU work that does not end" in finding.title
    assert "has stayed at" in finding.evidence[0]
    assert "a kernel that only waits" in finding.evidence[1]


@pytest.mark.parametrize(
    ("action", "id", "words", "function"),
    [
        ("loader", "hung", "blocked on the host", "wait_for_loader"),
        ("checkpoint", "idle", "checkpoint", "write_weights"),
        ("compile", "idle", "compiles", "build_extension"),
        ("prompt", "idle", "waits for its user", "wait_for_user"),
    ],
)
def test_a_job_with_no_calls_is_told_by_what_it_does_instead(tmp_path, action, id, words, function):
    finding = only(diagnose_scenario(tmp_path, "pausing", action, seconds=3.0))

    assert finding.id == id
    assert words in finding.title
    assert function in finding.evidence[0]


@pytest.mark.parametrize("load", ["quiet", "light"])
def test_a_server_that_lacks_requests_is_healthy(tmp_path, load):
    summary = diagnose_scenario(tmp_path, "llm-server", load, seconds=3.0)

    assert only(summary).id == "under-loaded"
    assert (summary.verdict, warnings(summary)) == ("healthy", [])


def test_a_busy_server_raises_no_warning(tmp_path):
    summary = diagnose_scenario(tmp_path, "llm-server", "busy", seconds=3.0)

    assert warnings(summary) == []
    assert not {"hung", "idle"} & set(found(summary))
    assert summary.processes[0].python.syncs[0].frame.function != "serve_forever"


def test_a_training_job_with_a_dashboard_and_a_slow_loader_is_starved_rather_than_short_of_requests(tmp_path):
    summary = diagnose_scenario(tmp_path, "step-loop", "--load-ms", "100", "--listen", seconds=3.0)

    assert summary.processes[0].host.origin.listening_ports
    assert "input-starved" in warnings(summary)
    assert not OURS & set(found(summary))


def test_a_job_that_sleeps_beside_a_busy_tenant_does_not_wait_for_the_gpu(tmp_path):
    state = install_driver(tmp_path / "driver")
    with Program(scenario_command("training"), state):
        summary = diagnose_scenario(tmp_path, "pausing", "sleep", seconds=3.0, state=state)

    assert set(found(summary)) == {"idle", "shared-gpu"}
    assert "asleep" in only(summary).title


def test_a_process_stuck_since_before_the_attach_is_found_beside_one_that_trains(tmp_path):
    state = install_driver(tmp_path / "driver", gpus=2)
    stuck, working = shlex.join(scenario_command("pausing", "peer")), shlex.join(scenario_command("training"))
    script = f"{{ GPUSIM_GPUS=1 setpriv --pdeathsig KILL {stuck} & }} > >(read -r; touch {tmp_path}/stuck)"
    script += f"; until [ -e {tmp_path}/stuck ]; do sleep 0.1; done; GPUSIM_GPUS=0 exec {working}"
    with (
        Program(["bash", "-c", script], state) as job,
        Trace(job.pid, max_overhead_pct=5.0, trust_nvml=True) as trace,
    ):
        trace.wait(lambda: "hung" in found(trace.summary), "the finding")
    summary = summarize(trace.records)

    finding = only(summary)
    assert (summary.verdict, finding.severity) == ("problem", "warning")
    assert "GPU work that does not end" in finding.title
    assert not finding.title.startswith(f"Process {job.pid} ")
    assert "still makes calls" in finding.evidence[1]
