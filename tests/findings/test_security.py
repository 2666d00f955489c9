import pytest

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.commands.files.security import SecurityFiles
from kubectl_gpudebug.records.host import Origin
from kubectl_gpudebug.records.totals import Interval
from tests.findings.recorded import records_of, summary_of
from tests.findings.scenario import found, warnings
from tests.unit.traces import Source

SECURITY = {"suspected-mining", "unapproved-kernel", "d2h-spike"}


def only(summary, id):
    (finding,) = (finding for finding in summary.findings if finding.id == id)
    return finding


def test_a_miner_is_critical_and_departs_from_a_baseline_that_a_notebook_keeps_to(tmp_path):
    notebook, miner = records_of("notebook"), records_of("miner")
    path = tmp_path / "baseline.yaml"
    SecurityFiles(None, path, None, None, overwrite=False).save(summarize(notebook))
    files = SecurityFiles(path, None, None, None, overwrite=False)

    assert SECURITY.isdisjoint(warnings(summarize(files.added_to(Source(notebook)))))
    summary = summarize(files.added_to(Source(miner)))
    assert "kawpow_search" in only(summary, "unapproved-kernel").evidence[0]
    mining = only(summary, "suspected-mining")
    assert mining.severity == "critical"
    assert mining.title.endswith("kernel names and behaviour")
    (digest,) = {each.sha256 for each in miner if isinstance(each, Origin) and each.sha256}
    assert f"SHA-256 {digest}" in mining.evidence[1]


def test_a_stripped_miner_is_picked_out_beside_real_training():
    summary = summary_of("stripped-miner-beside-training")

    (miner,) = (process for process in summary.processes if not any(kernel.named for kernel in process.kernels))
    assert len(summary.processes) == 2
    mining = only(summary, "suspected-mining")
    assert mining.severity == "warning"
    assert mining.title == f"Process {miner.pid} may be mining cryptocurrency, going by its behaviour"


def test_an_unnamed_matmul_loop_is_quiet_and_inconclusive_once_the_agent_is_killed():
    records = records_of("unnamed-matmul-agent-killed")
    before = summarize(records[:-1])

    assert not any(kernel.named for kernel in before.kernels)
    assert SECURITY.isdisjoint(found(before))
    after = summarize(records)
    assert after.end.reason == "agent-failed"
    assert after.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("destination", "severity", "words"), [("disk", "info", "checkpoint"), ("network", "warning", "sent")]
)
def test_weights_that_go_to_disk_read_differently_from_weights_that_leave(destination, severity, words):
    records = records_of(f"weights-to-{destination}")
    before = summarize(before_the_copy(records))
    assert before.duration_s >= 1.5
    assert "d2h-spike" not in found(before)

    spike = only(summarize(records), "d2h-spike")
    assert spike.severity == severity
    assert words in spike.title
    assert ("127.0.0.1:" in spike.evidence[0]) == (destination == "network")


def before_the_copy(records):
    """It is asked for once 1.5 s have been reported."""
    reported_ns = 0
    for record in records:
        if reported_ns >= 1.5e9:
            return
        yield record
        if isinstance(record, Interval):
            reported_ns += record.length_ns
