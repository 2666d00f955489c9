"""The rules `hung`, `idle` and `under-loaded`."""

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.stacks import Site, Sites
from kubectl_gpudebug.analysis.model.summary import KernelSummary
from kubectl_gpudebug.analysis.model.time_split import ProcessPace, TimeSplit
from kubectl_gpudebug.analysis.rules.faults import hung
from kubectl_gpudebug.analysis.rules.risks import under_loaded
from kubectl_gpudebug.analysis.rules.slowdowns import idle
from kubectl_gpudebug.analysis.summarize import Fold
from kubectl_gpudebug.records.gpu import Gpu, GpuProcess, GpuSample
from kubectl_gpudebug.records.host import HostSample, Origin, ProcessLoad, ProgramLoad, ThreadLoad
from kubectl_gpudebug.records.stacks import StackSamples, ThreadStack
from kubectl_gpudebug.records.totals import CopyTotals, ThreadTotals
from tests.unit.python_stacks import STACKS
from tests.unit.traces import EPOCH, HALF, LAUNCH, SYNC, interval, process, start, timed, totals


def trace(
    *stacks, seconds=15, busy=0, cpu=0.0, state="S", channel="hrtimer_nanosleep", written_mb=0, program=None,
    ports=(), working=(), traced_ns=HALF, waiting=False, host=True, copies=(), neighbour=False, beside=False, **details,
):  # fmt: skip
    """One process for each stack's name or None. It makes calls during the seconds in `working`.

    With `neighbour`, the load is another tenant's. With `beside`, one more process works throughout.
    """
    ids = range(1, len(stacks) + 1)
    fold = Fold()
    for record in (Gpu("GPU-0"), *(process(id, **details) for id in ids), start()):
        fold.add(record)
    for id in ids if host else ():
        fold.add(Origin(id, listening_ports=ports))
    for number in range(2 * seconds):
        at_ns, works = EPOCH + number * HALF, number // 2 in working
        users = tuple(GpuProcess(40 + id, 1 << 30) for id in ids)
        users += (GpuProcess(900, 1 << 30, busy),) * neighbour
        fold.add(GpuSample("GPU-0", at_ns, 90 if works else busy, processes=users))
        cpu_ns = HALF if works else int(cpu * HALF)
        loads = tuple(
            ProcessLoad(id, cpu_ns, 1, (ThreadLoad(40 + id, "python", state, channel, cpu_ns),)) for id in ids
        )
        programs = (ProgramLoad(program, 1, HALF),) if program else ()
        if host:
            fold.add(
                HostSample(at_ns, at_ns + HALF, disk_written_bytes=written_mb << 19, processes=loads, programs=programs)
            )
        for id, name in zip(ids, stacks, strict=True):
            if name:
                fold.add(StackSamples(id, at_ns, (ThreadStack(40 + id, STACKS[name][1]),)))
        threads = [ThreadTotals(41, waiting_in=SYNC, waiting_ns=number * HALF)] if waiting else []
        tables = {"calls": [timed(LAUNCH, (9, 4000))], "copies": copies} if works else {"threads": threads}
        others = [totals(9, calls=[timed(LAUNCH, (9, 4000))])] * beside
        fold.add(interval(number, *(totals(id, traced_ns, **tables) for id in ids), *others))
    return fold.evidence()


def findings(evidence):
    return [finding for rule in (hung, idle, under_loaded) for finding in rule.check(evidence)]


@pytest.mark.parametrize(
    ("stacks", "facts", "id", "severity", "words"),
    [
        (["own code"], {"busy": 100, "cpu": 1, "state": "R"}, "hung", "warning", "GPU work"),
        ([None], {"busy": 100, "cpu": 1, "state": "R", "ports": (80,)}, "hung", "warning", "GPU work"),
        ([None], {"working": [0], "waiting": True, "host": False}, "hung", "warning", "GPU work"),
        (["sync"], {"cpu": 1, "state": "R"}, "hung", "warning", "GPU work"),
        (["barrier"], {"busy": 100, "seconds": 40}, "hung", "critical", "collective"),
        (["barrier"], {"seconds": 3}, "hung", "info", "at least 3 s"),
        (["loader"], {"ports": (29500,), "channel": "do_poll"}, "hung", "warning", "data"),
        (["barrier", "loader"], {"busy": 100}, "hung", "warning", "data"),
        (["queue"], {"ports": (6006,), "channel": "futex_wait"}, "hung", "warning", "blocked"),
        (["own code"], {"working": range(5)}, "hung", "warning", "for 10 s: it is blocked"),
        (["own code"], {"rank": 2, "ports": (29500,), "channel": "do_select"}, "hung", "warning", "blocked"),
        (["save"], {"state": "D"}, "hung", "warning", "storage"),
        (["vllm"], {"state": "T"}, "hung", "critical", "stopped"),
        (["vllm", "sync"], {"busy": 100}, "hung", "warning", "GPU work"),
        (["save"], {"cpu": 1}, "idle", "info", "checkpoint"),
        (["barrier", "own code"], {"busy": 100, "written_mb": 200}, "idle", "info", "checkpoint"),
        (["inductor"], {"program": "python"}, "idle", "info", "compiles"),
        ([None], {"program": "ptxas", "working": [0]}, "idle", "info", "compiles"),
        (["own code"], {"cpu": 1, "state": "R"}, "idle", "info", "works on the host"),
        (["loader"], {"program": "pt_data_worker"}, "idle", "info", "works on the host"),
        (["notebook"], {"ports": (9001,), "channel": "ep_poll"}, "idle", "warning", "notebook"),
        ([None], {"ports": (9001,), "command": "python -m ipykernel_launcher"}, "idle", "warning", "notebook"),
        (["own code"], {}, "idle", "warning", "asleep"),
        (["own code"], {"busy": 100, "neighbour": True}, "idle", "warning", "asleep"),
        ([None], {"busy": 100, "neighbour": True, "ports": (8000,)}, "under-loaded", "info", "no request"),
        (["sync"], {"busy": 100, "neighbour": True}, "hung", "warning", "GPU work"),
        (["sync"], {"beside": True}, "hung", "warning", "Process 41 has made no progress for 15 s"),
        ([None], {"beside": True, "working": [0], "waiting": True}, "hung", "warning", "GPU work"),
        (["loader"], {"beside": True, "rank": 1}, "hung", "warning", "data"),
        (["own code"], {"beside": True, "state": "T"}, "hung", "critical", "stopped"),
        (["barrier"], {"beside": True, "seconds": 40}, "hung", "info", "a peer"),
        (["sync"], {"beside": True, "rank": 1}, "hung", "info", "a peer"),
        ([None], {"host": False}, "idle", "info", "unknown"),
        ([], {}, "idle", "warning", "no process has loaded CUDA"),
        ([], {"program": "pip"}, "idle", "info", "no process has loaded CUDA"),
        (["vllm"], {"working": [0], "channel": "futex_wait"}, "under-loaded", "info", "no request for 14 s"),
        (["vllm"], {"cpu": 1, "state": "R", "rank": 1}, "under-loaded", "info", "no request"),
        (["uvicorn"], {"busy": 100}, "under-loaded", "info", "no request"),
        ([None], {"ports": (8000,), "channel": "futex_wait"}, "under-loaded", "info", "no request"),
        ([None], {"host": False, "command": "VLLM::EngineCore"}, "under-loaded", "info", "no request"),
    ],
)
def test_a_standstill_is_told_by_its_cause(stacks, facts, id, severity, words):
    [finding] = findings(trace(*stacks, **facts))

    assert (finding.id, finding.severity) == (id, severity)
    assert words in finding.title


@pytest.mark.parametrize(
    ("stacks", "facts"),
    [
        (["loader"], {"working": range(15)}),
        (["loader"], {"working": range(9)}),
        (["loader"], {"working": [0, 10, 20], "seconds": 35}),
        (["loader"], {"traced_ns": 0}),
        (["loader"], {"seconds": 1}),
        ([], {"busy": 60}),
    ],
    ids=["working", "a short pause", "its usual pause", "not traced", "a short trace", "an untraceable user"],
)
def test_what_may_be_ordinary_work_raises_nothing(stacks, facts):
    assert not findings(trace(*stacks, **facts))


@pytest.mark.parametrize(
    ("stack", "facts"),
    [
        ("queue", {"working": [0], "channel": "futex_wait"}),
        ("own code", {"cpu": 1, "state": "R"}),
        ("notebook", {}),
        ("vllm", {}),
        ("barrier", {"command": "VLLM::Worker"}),
        ("loader", {"working": range(9)}),
        ("loader", {"working": [0, 10, 20], "seconds": 35}),
    ],
)
def test_a_process_may_rest_while_another_works(stack, facts):
    assert not findings(trace(stack, beside=True, busy=90, **facts))


@pytest.mark.parametrize(
    ("workers_gpus", "others_bytes", "stuck"),
    [(("GPU-1",), 0, True), (("GPU-0",), 0, False), (None, 0, False), (("GPU-1",), 8 << 30, False)],
    ids=["its own GPU", "the working process's GPU", "perhaps that", "a neighbour's load"],
)
def test_a_busy_gpu_that_nobody_feeds_shows_a_wait_from_before_the_attach(workers_gpus, others_bytes, stuck):
    evidence = trace("own code", beside=True, busy=100)
    quiet, worker = evidence.summary.processes
    gpu = replace(evidence.summary.gpus[0], others_memory_bytes=others_bytes)
    summary = replace(evidence.summary, processes=(quiet, replace(worker, gpu_uuids=workers_gpus)), gpus=(gpu,))

    assert [finding.id for finding in findings(Evidence(summary, evidence.timeline))] == ["hung"] * stuck


def test_the_rank_that_the_others_wait_for_is_named():
    [finding] = findings(trace("barrier", "loader", "barrier", busy=100))

    assert (
        finding.evidence[0]
        == "Process 42 has stayed at train.py:1 (main), in dataloader.py:1 (_try_get_data) for 14 s; "
        "2 other processes are in a sync"
    )


def stalling(stack, *, kernel="gemm", graphs=0, stall_pct=60.0, **facts):
    """A process that works and stalls by turns."""
    summary = trace(None, working=range(15), **facts).summary
    [subject] = summary.processes
    frames = stack and STACKS[stack][1]
    graph = replace(subject.calls[0], operation="graph", count=graphs)
    subject = replace(
        subject,
        calls=(*subject.calls, graph),
        kernels=(KernelSummary(name=kernel, named=True, count=9, captured=0, per_s=1, estimated_count=None),),
        pace=ProcessPace(time=TimeSplit(gpu_busy_pct=100 - stall_pct, host_stall_pct=stall_pct, between_calls_pct=0)),
        python=frames and Sites(stalls=(Site(frame=frames[0], stack=frames, share_pct=100, samples=20),)),
    )
    return Evidence(replace(summary, processes=(subject,)))


TOKENS = (CopyTotals("HtoD", 10, 20_000), CopyTotals("DtoH", 10, 640))
IMAGES = (CopyTotals("HtoD", 10, 200 << 20), CopyTotals("DtoH", 10, 40))
LISTENING = {"ports": (8000,), "channel": "do_select"}


@pytest.mark.parametrize(
    ("stack", "facts", "serves"),
    [
        ("vllm", {}, True),
        ("uvicorn", {"copies": IMAGES}, True),
        ("queue", LISTENING, True),
        ("own code", {"graphs": 150, "copies": TOKENS, **LISTENING}, True),
        (None, {"graphs": 150, "copies": TOKENS, **LISTENING}, True),
        ("vllm", {"stall_pct": 4}, False),
        ("loader", {"graphs": 150, "copies": TOKENS, **LISTENING}, False),
        ("own code", {"copies": IMAGES, **LISTENING}, False),
        ("queue", {"ports": (29500,), "channel": "futex_wait"}, False),
        (None, {"graphs": 150, "copies": TOKENS, "kernel": "flash_bwd_kernel", **LISTENING}, False),
        (None, {"graphs": 150, "copies": TOKENS, "rank": 0, **LISTENING}, False),
        (None, {"graphs": 150, "copies": IMAGES, **LISTENING}, False),
        (None, {"graphs": 150, "copies": TOKENS}, False),
    ],
)
def test_stalls_are_waits_for_requests_only_in_a_server(stack, facts, serves):
    assert [finding.id for finding in findings(stalling(stack, **facts))] == ["under-loaded"] * serves


def test_a_process_whose_pid_is_unknown_is_not_called_none():
    evidence = trace("barrier", busy=100)
    nameless = tuple(replace(each, pid=None) for each in evidence.summary.processes)

    (finding,) = findings(Evidence(replace(evidence.summary, processes=nameless), evidence.timeline))

    assert finding.evidence[0].startswith("A process has stayed at")
