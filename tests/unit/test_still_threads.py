"""The threads and workers of a job that has stopped."""

from io import StringIO

import pytest

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.gpu import Gpu, GpuProcess, GpuSample
from kubectl_gpudebug.records.host import HostSample, ProcessLoad, ThreadLoad
from kubectl_gpudebug.records.stacks import SourceLine, StackSamples, WorkerStacks
from kubectl_gpudebug.views.explanation import print_explanation
from tests.unit.sampled_job import LOOP, thread
from tests.unit.test_stall_causes import FROM_WORKERS, HEARTBEAT, IN_A_WORKER, ITEM
from tests.unit.traces import EPOCH, HALF, HOSTILE, interval, process, start, totals

WAITS_FOR_WORKERS = thread(*FROM_WORKERS, state="lock")
STUCK = thread(ITEM, *IN_A_WORKER, state="socket")
OUT_OF_WORK = thread("lib/multiprocessing/queues.py:1:Queue.get", *IN_A_WORKER, state="pipe")


def stopped(*ranks, workers=(), source=(), written_mb=0, pool_size=0):
    """Each rank is its threads. The workers are those of the last; `pool_size` counts the unread ones too."""
    ids = range(1, len(ranks) + 1)
    records = [Gpu("GPU-0"), *(process(id, rank=id - 1 if ranks[1:] else None) for id in ids), start(), *source]
    for number in range(30):
        at_ns = EPOCH + number * HALF
        loads = tuple(
            ProcessLoad(id, threads=(ThreadLoad(40 + id, "python", "S", "futex_wait"),), workers=pool_size)
            for id in ids
        )
        records += (
            GpuSample("GPU-0", at_ns, 0, processes=tuple(GpuProcess(40 + id) for id in ids)),
            HostSample(at_ns, at_ns + HALF, disk_written_bytes=written_mb << 19, processes=loads),
            *(StackSamples(id, at_ns, tuple(threads)) for id, threads in zip(ids, ranks, strict=True)),
            *(WorkerStacks(pid, StackSamples(ids[-1], at_ns, (each,)), 9) for pid, each in enumerate(workers, 100)),
            interval(number, *map(totals, ids)),
        )
    return summarize(records)


def printed(summary):
    print_explanation(summary, out := StringIO())
    return out.getvalue()


@pytest.mark.parametrize(
    ("lock", "line", "cause"),
    [(2, "with weights:", "deadlock"), (1, "with stats:", "blocked"), (2, "job = jobs.get()", "blocked")],
    ids=["another lock", "the same lock", "a queue"],
)
def test_two_threads_at_different_locks_are_a_deadlock(lock, line, cause):
    saver = thread("/app/train.py:8:save", state="lock", lock=lock, name="saver", tid=42)
    source = SourceLine("/app/train.py", 20, "with stats:"), SourceLine("/app/train.py", 8, line)
    (finding,) = stopped([thread(LOOP, state="lock", lock=1), saver, HEARTBEAT], source=source).findings

    assert (finding.id, finding.cause) == ("hung", cause)
    assert "train.py:20" in finding.evidence[0]
    assert f'"saver" is blocked at train.py:8 (save): `{line}`' in finding.evidence[1]


def test_a_thread_that_is_stuck_on_a_socket_leads_when_the_loop_waits_for_its_queue():
    pump = thread("/app/feed.py:8:pump", state="socket", name="pump", tid=44)
    (finding,) = stopped([thread("lib/queue.py:1:Queue.get", LOOP, state="lock"), HEARTBEAT, pump]).findings

    assert finding.evidence[0] == 'The thread "pump" is waiting on a socket at feed.py:8 (pump)'
    assert "time limit" in finding.fix


def test_the_one_stuck_worker_is_named_before_the_line_that_waits_for_it():
    (finding,) = stopped([WAITS_FOR_WORKERS], workers=[OUT_OF_WORK, STUCK, OUT_OF_WORK]).findings

    assert (finding.cause, finding.place) == ("loader", "data.py:8 (Clips.__getitem__)")
    assert finding.evidence[0].startswith("A worker (PID 101) is stuck, waiting on a socket at data.py:8")


def test_equal_stacks_are_grouped_across_ranks_with_the_odd_one_first():
    barrier = thread("site/torch/distributed/distributed_c10d.py:1:barrier", "/app/train.py:30:main")
    summary = stopped(*[[barrier]] * 7, [WAITS_FOR_WORKERS], workers=[OUT_OF_WORK, OUT_OF_WORK, STUCK])
    stacks = printed(summary).partition("STACKS")[2]

    assert stacks.count("train.py:30") == stacks.count("queues.py") == 1
    assert stacks.index("1 worker (PID 102)") < stacks.index("7 threads: MainThread, in ranks 0-6")
    assert "2 workers (PID 100, 101)" in stacks.replace(" and ", ", ")


@pytest.mark.parametrize(("pool_size", "note"), [(9, ", with 2 of 9 workers read"), (2, "")])
def test_the_stacks_say_when_some_workers_were_not_read(pool_size, note):
    summary = stopped([WAITS_FOR_WORKERS], workers=[STUCK, OUT_OF_WORK], pool_size=pool_size)

    assert f"of the threads that make no calls{note}; equal" in printed(summary)


@pytest.mark.parametrize(("written_mb", "said"), [(1024, "writes or sends 1.0 GiB/s"), (0, "wrote under 1.0 MiB/s")])
def test_a_hang_tells_what_was_written_instead_of_denying_a_checkpoint(written_mb, said):
    barrier = thread("site/torch/distributed/distributed_c10d.py:1:barrier", LOOP)
    (finding,) = (each for each in stopped([barrier], written_mb=written_mb).findings if each.id == "hung")

    assert said in " ".join(finding.evidence)
    assert "No checkpoint" not in " ".join(finding.evidence)


def test_a_threads_name_and_source_stay_text():
    source = [SourceLine("/app/train.py", 20, HOSTILE)]
    text = printed(stopped([thread(LOOP, state="lock", name=HOSTILE)], source=source))

    assert "\x1b" not in text
    assert text.count("[bold red]x[/]") >= 3
