"""One verdict for many pods, and how it is shown."""

import io
import json

import pytest

from kubectl_gpudebug.analysis.job.roster import Member
from kubectl_gpudebug.cluster.attach.job_pods import current
from kubectl_gpudebug.commands.files import job_folder
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.views.job import print_job, roster_lines
from kubectl_gpudebug.views.job_json import print_job_json, print_job_ndjson
from tests.unit.jobs import blocked, judge, pod, rank, stuck, untraced
from tests.unit.traces import HOSTILE


def titles(job):
    return [finding.title for finding in job.summary.findings]


def shown(printer, job):
    printer(job, out := io.StringIO())
    return out.getvalue()


def large_job(at="load_batch"):
    def ranks(first):
        return [stuck(number, at) if number == 301 else blocked(number) for number in range(first, first + 8)]

    return judge(*(pod(number, *ranks(8 * number), findings=["hung"]) for number in range(64)))


def test_a_healthy_job_is_one_healthy_group():
    job = judge(*(pod(number, rank(number)) for number in range(4)), wanted=4)

    assert (job.summary.verdict, job.summary.findings) == ("healthy", ())
    assert [(group.behaviour, group.ranks) for group in job.groups] == [("working", (0, 1, 2, 3))]


def test_the_straggler_leads_with_its_cause_and_its_peers_symptoms_go():
    job = judge(pod(0, rank(0), findings=["sync-bound"]), pod(1, rank(1, 40), findings=["cpu-throttled"]))

    assert titles(job) == [
        "1 rank waits for rank 1 (pod worker-1, node node-1) about 58% of the time",
        "In pod worker-1 (node node-1): cpu-throttled",
    ]
    assert [(group.behaviour, group.finding) for group in job.groups] == [
        ("stalling", "cpu-throttled"),
        ("waiting", None),
    ]


def test_a_shared_finding_is_told_once_and_after_the_odd_one():
    pods = [pod(at, rank(at), findings=["cpu-throttled", *["memory-growth"] * (at == 2)]) for at in range(3)]
    assert titles(judge(*pods)) == ["In pod worker-2 (node node-2): memory-growth", "In 3 of 3 pods: cpu-throttled"]


def test_an_unreachable_pod_comes_before_what_the_others_share():
    job = judge(*(pod(at, rank(at), findings=["cpu-throttled"]) for at in range(2)), untraced(2))
    assert [finding.id for finding in job.summary.findings] == ["rank-unreachable", "cpu-throttled"]


def test_replicas_with_ranks_of_their_own_are_not_each_others_peers():
    assert titles(judge(pod(0, rank(0), rank(1)), pod(1, rank(0, 50), rank(1, 50)))) == []


def test_an_unreachable_pod_keeps_a_working_job_from_being_called_healthy():
    job = judge(pod(0, rank(0)), untraced(1), pod(2, rank(2)))

    assert job.summary.verdict == "inconclusive"
    assert titles(job) == ["Pod worker-1 (node node-1) could not be traced"]
    assert job.summary.findings[0].evidence == ("worker-1: the node does not answer",)


@pytest.mark.parametrize("state", ["running", "pending", "crashed"])
def test_when_all_wait_the_pod_that_was_not_traced_is_the_suspect(state):
    job = judge(pod(0, blocked(0), findings=["hung"]), untraced(1), pod(2, blocked(2)), states={1: state})

    assert titles(job)[0] == "2 ranks wait for a peer, probably pod worker-1 (node node-1)"
    assert [each.id for each in job.summary.findings[1:]] == [
        "rank-unreachable" if state == "running" else "rank-missing"
    ]


def test_a_gap_in_ranks_or_indexes_is_named_once():
    pods = pod(0, rank(0)), pod(3, rank(3))

    assert titles(judge(*pods)) == ["No process has rank 1-2"]
    assert titles(judge(*pods, owner="job/llama", wanted=4, missing_indexes=(1, 2))) == [
        "job/llama wants 4 pods, and has none for index 1-2"
    ]
    assert titles(judge(pod(0, rank(0)), pod(1, rank(999_999_999)))) == []


def test_finished_and_replaced_pods_are_left_out_unless_they_are_all_there_is():
    old, new = Member(pod="old", index=1, state="crashed"), Member(pod="new", index=1)
    done, dead = Member(pod="done", index=0, state="finished"), Member(pod="dead", index=2, state="crashed")

    assert current([done, old, new, dead], [old, dead], wanted=2) == [new, dead]
    assert current([done, old, new, dead], [old, dead], wanted=1) == [new]
    assert current([done], [], wanted=0) == [done]


def test_64_pods_fit_on_a_screen_with_the_straggler_first():
    job = large_job()
    lines = shown(print_job, job).splitlines()

    assert len(lines) <= 24
    assert lines[2] == "CRITICAL 511 ranks wait for rank 301 (pod worker-37, node node-37)"
    assert [line.split()[:2] for line in lines if line[:1].isdigit()] == [
        ["301", "stopped"],
        ["0-300,302-511", "blocked"],
    ]
    listing = list(roster_lines(job.roster))
    assert len(listing) < 10
    assert {member.pod for member in job.roster.members} <= set(" ".join(listing).split())


@pytest.mark.parametrize("printer", [print_job, print_job_json, print_job_ndjson])
def test_a_hostile_function_name_stays_text(printer):
    text = shown(printer, judge(pod(0, blocked(0)), pod(1, stuck(1, HOSTILE.replace(":", "")))))
    assert "owned" in text
    assert text.replace("\n", "").isprintable()


def test_json_adds_up_the_pods_and_keeps_each():
    job = judge(pod(0, rank(0)), pod(1, rank(1)), untraced(2))
    document = json.loads(shown(print_job_json, job))
    lines = [json.loads(line) for line in shown(print_job_ndjson, job).splitlines()]

    reduced = next(call for call in document["calls"] if call["api"] == "ncclAllReduce")
    assert (reduced["count"], reduced["per_s"], reduced["p50_ns"]) == (300, 20, None)
    assert [each["pod"] for each in document["processes"]] == ["worker-0", "worker-1"]
    assert [each["target"]["pod"] for each in document["pods"]] == ["worker-0", "worker-1", "worker-2"]
    assert [line["type"] for line in lines] == ["pod", "pod", "pod", "summary"]
    assert lines[-1]["groups"] == document["groups"]


def test_a_roster_is_read_back_and_not_overwritten_unasked(tmp_path):
    roster = judge(pod(0, rank(0)), wanted=2).roster
    job_folder.write_roster(job_folder.prepare_folder(tmp_path / "job", overwrite=False), roster)

    assert job_folder.read_roster(tmp_path / "job") == roster
    with pytest.raises(GpuDebugError, match="exists"):
        job_folder.prepare_folder(tmp_path / "job", overwrite=False)


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"schema": "gpu-debug-job/v2"}',
        '{"schema": "gpu-debug-job/v1", "job": {"namespace": "", "name": "", "members": []}}',
        '{"schema": "gpu-debug-job/v1", "job": {"namespace": "", "name": "", "members": [{"pod": "../x"}]}}',
    ],
)
def test_a_bad_roster_is_refused(tmp_path, text):
    (tmp_path / "job.json").write_text(text)
    with pytest.raises(GpuDebugError, match=r"job\.json"):
        job_folder.read_roster(tmp_path)
