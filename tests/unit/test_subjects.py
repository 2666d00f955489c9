"""Each process keeps its identity and its own findings."""

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.processes import MAX_PROCESSES
from kubectl_gpudebug.analysis.diagnosis import conclude
from kubectl_gpudebug.analysis.model.finding import Finding, Subject
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.host import HostSample, ProcessLoad
from kubectl_gpudebug.records.stacks import StackSamples, ThreadStack
from kubectl_gpudebug.records.trace import Process, ProcessExit
from tests.unit.python_stacks import stack
from tests.unit.queued_job import Job, records, training
from tests.unit.traces import HALF, TARGET, interval, launches, process, start, totals


def pod_with_workers(epochs, calling):
    """8 ranks of 16 workers, which are forked anew for each epoch. The ranks come last."""
    ranks = range(5001, 5009)
    yield start()
    for epoch in range(epochs):
        workers = range(1 + 128 * epoch, 129 + 128 * epoch)
        yield from (process(id, rank=id % 8) for id in workers)
        yield from (process(id, rank=id - 5001) for id in ranks if not epoch)
        for id in (*workers, *ranks):
            yield StackSamples(id, 0, (ThreadStack(40 + id, stack("/app/train.py:main")),))
        yield HostSample(0, HALF, processes=tuple(ProcessLoad(id, cpu_ns=HALF) for id in (*workers, *ranks)))
        yield interval(epoch, *map(totals, workers), *(launches(id, h1=1) if calling else totals(id) for id in ranks))
        yield from (ProcessExit(id, 0) for id in workers)


@pytest.mark.parametrize("calling", [True, False], ids=["working", "hung"])
def test_ranks_keep_all_that_is_known_of_them_however_many_workers_come(calling):
    summary = summarize(pod_with_workers(12, calling))

    ranks = [each for each in summary.processes if each.id > 5000]
    assert [(each.pid, each.rank) for each in ranks] == [(5041 + rank, rank) for rank in range(8)]
    assert {(each.python.samples, each.host.cpu_used_cores, each.pace.traced_s) for each in ranks} == {(12, 1, 6)}
    assert len(summary.processes) == 8 + MAX_PROCESSES["exited"]


def test_a_process_that_called_once_and_exited_outlasts_any_number_that_never_did():
    flood = (process(id) for id in range(2, 3000))
    summary = summarize([start(), process(1), interval(0, launches(1, h1=1)), ProcessExit(1, 0), *flood])
    assert (summary.processes[0].pid, summary.processes[0].calls[0].count) == (41, 1)


ONE, OTHER = Subject(pod="p", pid=1, gpu="a"), Subject(pod="p", pid=2, gpu="b")


@pytest.mark.parametrize(
    ("cause", "subject", "affected", "left"),
    [
        ("hung", ONE, (), [2]),
        ("hung", ONE, (OTHER,), []),
        ("shared-gpu", Subject(pod="p", gpu="b"), (), [1]),
        ("collective-wait", Subject(pod="p"), (), []),
        ("collective-wait", Subject(pod="q"), (), [1, 2]),
    ],
)
def test_a_finding_hides_another_only_on_the_same_subject(cause, subject, affected, left):
    symptom = Finding(id="sync-bound", severity="warning", title="", evidence=(), fix="")
    found = [replace(symptom, subject=each) for each in (ONE, OTHER)]
    found.append(replace(symptom, id=cause, subject=subject, affected=affected))

    assert [each.subject.pid for each in conclude(summarize([]), found).findings if each.id != cause] == left


STARVED = [Job(training(load_ms=load_ms, kernels=20), seconds=2) for load_ms in (40, 90)]


def test_each_process_gets_its_own_finding():
    unranked = (replace(each, rank=None) if isinstance(each, Process) else each for each in records(*STARVED))
    assert [finding.subject for finding in summarize([TARGET, *unranked]).findings] == [
        Subject(pod="trainer-0", pid=42, gpu="GPU-1"),
        Subject(pod="trainer-0", pid=41, gpu="GPU-0"),
    ]


def test_ranks_that_share_a_finding_are_told_once():
    (finding,) = summarize(records(*STARVED)).findings
    assert (finding.subject.rank, [each.rank for each in finding.affected]) == (1, [0])
    assert finding.evidence[-1] == "Also in rank 0"
