"""Jobs that give the GPU no work, each in its own way. Every one is a near miss for the others' findings."""

import pytest

from tests.findings.recorded import summary_of
from tests.findings.scenario import found, warnings

OURS = {"hung", "idle", "under-loaded"}


def only(summary):
    [finding] = [finding for finding in summary.findings if finding.id in OURS]
    return finding


def test_a_sync_that_spins_since_before_the_attach_is_a_hang_at_full_utilisation():
    summary = summary_of("spinning-sync")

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
def test_a_job_with_no_calls_is_told_by_what_it_does_instead(action, id, words, function):
    finding = only(summary_of(f"paused-{action}"))

    assert finding.id == id
    assert words in finding.title
    assert function in finding.evidence[0]


@pytest.mark.parametrize("load", ["quiet", "light"])
def test_a_server_that_lacks_requests_is_healthy(load):
    summary = summary_of(f"server-{load}")

    assert only(summary).id == "under-loaded"
    assert (summary.verdict, warnings(summary)) == ("healthy", [])


def test_a_busy_server_raises_no_warning():
    summary = summary_of("server-busy")

    assert warnings(summary) == []
    assert not {"hung", "idle"} & set(found(summary))
    assert summary.processes[0].python.syncs[0].frame.function != "serve_forever"


def test_a_training_job_with_a_dashboard_and_a_slow_loader_is_starved_rather_than_short_of_requests():
    summary = summary_of("slow-loader-with-dashboard")

    assert summary.processes[0].host.origin.listening_ports
    assert "input-starved" in warnings(summary)
    assert not OURS & set(found(summary))


def test_a_job_that_sleeps_beside_a_busy_tenant_does_not_wait_for_the_gpu():
    summary = summary_of("asleep-beside-a-tenant")

    assert set(found(summary)) == {"idle", "shared-gpu"}
    assert "asleep" in only(summary).title


def test_a_process_stuck_since_before_the_attach_is_found_beside_one_that_trains():
    summary = summary_of("stuck-beside-training")

    finding = only(summary)
    assert (summary.verdict, finding.severity) == ("problem", "warning")
    assert "GPU work that does not end" in finding.title
    assert not finding.title.startswith(f"Process {summary.target.pid} ")
    assert "still makes calls" in finding.evidence[1]
