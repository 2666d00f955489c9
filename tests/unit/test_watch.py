import json
from io import StringIO

import pytest

from kubectl_gpudebug.analysis.live.recent_window import RecentFold
from kubectl_gpudebug.analysis.live.watch import Watch
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.analysis.summarize import Fold
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid
from kubectl_gpudebug.views.ndjson import stream_ndjson
from kubectl_gpudebug.views.report import print_report
from kubectl_gpudebug.views.stream import stream_text
from tests.unit import traces


def finding(id, severity="warning", cost_pct=None):
    return Finding(
        id=id, severity=severity, title=f"It is {id}", evidence=("Seen",), fix="Mend it", cost_pct=cost_pct, cause=id
    )


def use_rules(monkeypatch, *rules):
    monkeypatch.setattr("kubectl_gpudebug.analysis.diagnosis.all_rules", lambda: {rule.id: rule for rule in rules})


@pytest.fixture(autouse=True)
def _simple_rules(monkeypatch):
    def slow(evidence):
        return [finding("slow")] if evidence.summary.gpus[0].utilization_pct < 60 else []

    def xid(evidence):
        return [finding("xid", "critical")] if evidence.summary.gpus[0].xids else []

    use_rules(monkeypatch, Rule("slow", Kind.SLOWDOWN, slow), Rule("xid", Kind.FAULT, xid))


def job(*seconds_and_utilizations):
    yield from (traces.TARGET, Gpu("GPU-0", "Example"), traces.process(), traces.start(), traces.name(1, "gemm"))
    readings = [busy for seconds, busy in seconds_and_utilizations for _ in range(2 * seconds)]
    for number, busy in enumerate(readings):
        yield GpuSample("GPU-0", traces.EPOCH + number * traces.HALF, busy)
        yield traces.interval(number, traces.launches(h1=100))


def watched(records):
    watch = Watch()
    changes = [(change.state, change.finding.id) for record in records for change in watch.add(record)]
    return watch, changes


def test_a_new_slowdown_shows_through_a_long_healthy_past_and_leads_the_report():
    watch, changes = watched(job((300, 95), (40, 10)))
    out = StringIO()
    print_report(watch.fold.summary(), out, current=watch.current)

    assert (changes, watch.current.verdict) == ([("raised", "slow")], "problem")
    assert out.getvalue().startswith(f"IN THE LAST {watch.current.window_s:.0f} S\nWARNING  It is slow")
    assert "OVER THE WHOLE TRACE\nHEALTHY" in out.getvalue()


def test_a_slowdown_that_is_over_clears_and_an_old_fault_stays():
    watch, changes = watched([Xid("GPU-0", 0, 79), *job((100, 10), (70, 95))])

    assert changes == [("raised", "xid"), ("raised", "slow"), ("cleared", "slow")]
    assert [each.id for each in watch.current.findings] == ["xid"]


def test_a_server_that_falls_quiet_after_a_busy_spell_is_excused(monkeypatch):
    def when_low(found):
        return lambda evidence: [found] if evidence.summary.gpus[0].utilization_pct < 60 else []

    quiet = Rule("quiet", Kind.RISK, when_low(finding("quiet", "info")), supersedes=("slow",), excuses=True)
    use_rules(monkeypatch, Rule("slow", Kind.SLOWDOWN, when_low(finding("slow"))), quiet)

    assert watched(job((150, 95), (40, 10)))[1] == [("raised", "quiet")]


def test_the_window_keeps_its_length_and_what_was_said_only_once():
    whole = Fold()
    recent, lengths_s = RecentFold(whole), set()
    for record in job((150, 95)):
        whole.add(record)
        recent.add(record)
        if whole.duration_ns > 20e9:
            lengths_s.add(recent.fold.duration_ns / 1e9)

    summary = recent.fold.summary()
    assert (min(lengths_s), max(lengths_s)) == (20, 59.5)
    assert (summary.kernels[0].name, summary.processes[0].pid, summary.gpus[0].name) == ("gemm", 41, "Example")


@pytest.mark.parametrize(
    ("seconds_found", "verdict", "expected"),
    [({5, 7, 9, 11}, "healthy", []), ({3, 4, 5, 8, 11, 14}, "problem", [("raised", "slow")])],
)
def test_a_finding_near_its_threshold_does_not_flicker(monkeypatch, seconds_found, verdict, expected):
    def check(evidence):
        return [finding("slow")] if evidence.summary.duration_s in seconds_found else []

    use_rules(monkeypatch, Rule("slow", Kind.SLOWDOWN, check))
    watch, verdicts, changes = Watch(), set(), []
    for record in job((15, 95)):
        changes += [(change.state, change.finding.id) for change in watch.add(record)]
        if watch.fold.duration_ns >= 4e9:
            verdicts.add(watch.current.verdict)

    assert (verdicts, changes) == ({verdict}, expected)


def test_findings_of_like_cost_do_not_swap_places(monkeypatch):
    def rule(id, turn):
        return Rule(id, Kind.SLOWDOWN, lambda seen: [finding(id, cost_pct=20 + (seen.summary.duration_s + turn) % 2)])

    use_rules(monkeypatch, rule("one", 0), rule("other", 1))
    watch, leaders = Watch(), set()
    for record in job((10, 95)):
        watch.add(record)
        leaders.update(each.id for each in watch.current.findings[:1])

    assert len(leaders) == 1


def test_plain_lines_and_ndjson_announce_findings_as_they_come_and_go():
    text, lines = StringIO(), StringIO()

    stream_text(traces.finished(job((4, 10), (20, 100))), text)
    stream_ndjson(traces.finished(job((4, 10), (20, 100))), lines)

    news = [line.split("s  ", 1)[1] for line in text.getvalue().splitlines() if "launches/s" not in line][2:]
    assert news[:4] == ["WARNING slow: It is slow", "  why: Seen", "  fix: Mend it", "CLEARED slow"]
    assert news[4].startswith("HEALTHY: no problem in the last")
    told = [line for line in map(json.loads, lines.getvalue().splitlines()) if line["type"] in ("finding", "verdict")]
    assert [line.get("state") or line["verdict"] for line in told] == ["raised", "problem", "cleared", "healthy"]
    assert (told[0]["id"], told[0]["at_s"], told[0]["fix"]) == ("slow", 2, "Mend it")
