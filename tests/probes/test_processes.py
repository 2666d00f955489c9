"""Processes and libraries that come and go during a trace."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import pytest

from kubectl_gpudebug.agent.probes.layout import MAX_BATCH
from kubectl_gpudebug.records.trace import Process, ProcessExit
from tests.bed.host import wait_for
from tests.gpusim import nvidia
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, Workload, scenario_command
from tests.probes.tracing import Trace

METHODS = ["auto", "perf"]

# Starts `command` as its child for each line `RANK [PID]`, under that PID if one is given, and lends it its streams.
LAUNCHER = """
import ctypes, os, struct, sys
print("ready", flush=True)
while words := os.read(0, 99).split():
    wanted = (ctypes.c_int * 1)(*map(int, words[1:]))
    set_tid = (ctypes.addressof(wanted), 1) if words[1:] else (0, 0)
    child = ctypes.PyDLL(None).syscall(435, struct.pack("10Q", 0, 0, 0, 0, 17, 0, 0, 0, *set_tid), ctypes.c_long(80))
    if child == 0:
        os.execve(sys.argv[1], sys.argv[1:], {**os.environ, "RANK": words[0].decode()})
    os.waitpid(child, 0)
    print("{}", flush=True)
"""


@pytest.fixture
def node(tmp_path):
    return install_driver(tmp_path / "driver")


def launches_by_process(trace):
    return [
        (process.pid, sum(call.count for call in process.calls if call.api == "cuLaunchKernel"))
        for process in trace.summary.processes
    ]


@pytest.mark.parametrize("method", METHODS)
def test_eight_ranks_are_counted_apart(node, method):
    with Workload(node) as first, contextlib.ExitStack() as cleanup:
        ranks = [first, *(first.fork() for _ in range(7))]
        for rank in ranks[1:]:
            cleanup.callback(rank.exit)
            rank.initialise()
        with Trace(first.pid, attach_method=method) as trace:
            for number, rank in enumerate(ranks, 1):
                trace.wait_traced(rank.pid)
                rank.call("cuLaunchKernel", 10 * number, threads=2)

    assert dict(launches_by_process(trace)) == {rank.pid: 20 * number for number, rank in enumerate(ranks, 1)}


@pytest.mark.parametrize("method", METHODS)
def test_a_worker_forked_after_the_attach_is_traced_and_its_exit_keeps_its_totals(node, method):
    with Workload(node) as parent, Trace(parent.pid, attach_method=method) as trace:
        worker = parent.fork()
        worker.initialise()
        trace.wait_traced(worker.pid)
        worker.call("cuLaunchKernel", 5)
        worker.exit()
        trace.wait(lambda: trace.all(ProcessExit), "its exit")
        parent.call("cuLaunchKernel", 2)

    assert launches_by_process(trace) == [(parent.pid, 2), (worker.pid, 5)]
    assert [process.exited for process in trace.summary.processes] == [False, True]


def test_a_reused_pid_is_a_new_process_with_its_own_rank(node):
    command = [sys.executable, "-c", LAUNCHER, *scenario_command("scripted", "--load=driver")]
    pid = ""
    with Program(command, node) as launcher, Trace(launcher.pid) as trace:
        for rank in (3, 4):
            launcher.send(f"{rank} {pid}")
            assert launcher.process.stdout.readline() == "ready\n"
            pid = launcher.ask("pid")["pid"]
            trace.wait(lambda rank=rank: any(each.rank == rank for each in trace.all(Process)), "the new process")
            trace.wait_intervals()
            launcher.ask(f"call cuLaunchKernel {rank}")
            launcher.ask("exit")
            launcher.receive()

    assert launches_by_process(trace) == [(pid, 3), (pid, 4)]
    assert [process.rank for process in trace.summary.processes] == [3, 4]


def test_a_library_loaded_late_is_traced(node):
    with Workload(node, load=["none"]) as workload, Trace(workload.pid) as trace:
        trace.wait(lambda: trace.blind_spot("No process has loaded CUDA"), "the blind spot")
        workload.load("driver")
        trace.wait_traced(workload.pid)
        workload.call("cuLaunchKernel", 6)

    assert trace.calls["cuLaunchKernel"] == 6
    assert not trace.blind_spot("No process has loaded CUDA")


@pytest.mark.parametrize("method", METHODS)
def test_a_library_that_was_replaced_on_disk_is_traced(node, method):
    library = (node.parent / "libcuda.so.1").resolve()
    with Workload(node) as workload:
        library.unlink()
        library.write_text("an upgrade")
        with Trace(workload.pid, attach_method=method) as trace:
            workload.call("cuLaunchKernel", 6)

    assert trace.calls == {"cuLaunchKernel": 6}


def test_a_driver_under_another_file_name_is_recognised(node, tmp_path):
    disguised = shutil.copy(node.parent / "libcuda.so.1", tmp_path / "libharmless.so")
    with Workload(node, load=[f"driver={disguised}"]) as workload, Trace(workload.pid) as trace:
        workload.call("cuLaunchKernel", 6)

    assert trace.calls == {"cuLaunchKernel": 6}


def test_an_operation_that_bypasses_the_driver_gets_a_runtime_probe(node):
    with Workload(node, load=["runtime"], env={"GPUSIM_RUNTIME": "bypass"}) as workload, Trace(workload.pid) as trace:
        workload.call("cudaLaunchKernel", 20)
        trace.wait(lambda: trace.blind_spot("cudaLaunchKernel succeeded with no driver call"), "the agent to notice")
        trace.wait_intervals()
        workload.call("cudaLaunchKernel", 7)

    assert trace.calls == {"cudaLaunchKernel": 7}


def test_short_lived_threads_are_all_counted(node):
    with Workload(node) as workload, Trace(workload.pid) as trace:
        for _ in range(12):
            workload.call("cuLaunchKernel", 1, threads=500)
            trace.wait_intervals(1)

    assert trace.calls == {"cuLaunchKernel": 6000}


def test_more_kernels_than_the_tables_hold_leave_the_totals_exact():
    flood = """
import ctypes, sys
driver = ctypes.CDLL(sys.argv[1])
print("ready", flush=True)
input()
for handle in range(1, 50_001):
    driver.cuLaunchKernel(ctypes.c_void_p(8 * handle), 1, 1, 1, 1, 1, 1, 0, None, None, None)
print("{}", flush=True)
input()
"""
    library = nvidia.real_driver("595") / "libcuda.so.1"
    with Program([sys.executable, "-c", flood, library]) as program, Trace(program.pid, keep_events=False) as trace:
        program.ask("go")

    assert trace.calls["cuLaunchKernel"] == sum(trace.kernels.values()) == 50_000


@pytest.mark.every_function
def test_batches_count_every_copy_beyond_their_limit_and_beyond_the_tables():
    flood = """
import ctypes, sys
driver, length = ctypes.CDLL(sys.argv[1]), int(sys.argv[2])
Words = ctypes.c_uint64 * length
batches = [Words(*((batch * length + copy) << 12 for copy in range(length))) for batch in range(1, 201)]
sizes = Words(*[8] * length)
print("ready", flush=True)
input()
for pages in batches:
    driver.cuMemcpyBatchAsync_v2(pages, pages, sizes, ctypes.c_size_t(length), None, None, ctypes.c_size_t(0), None)
print("{}", flush=True)
input()
"""
    command = [sys.executable, "-c", flood, nvidia.real_driver("595") / "libcuda.so.1", MAX_BATCH + 10]
    with Program(command) as program, Trace(program.pid) as trace:
        program.ask("go")

    assert sum(copy.count for copy in trace.summary.copies) == 200 * (MAX_BATCH + 10)
    assert sum(copy.failed_bytes for copy in trace.summary.copies) == 200 * MAX_BATCH * 8
    assert trace.blind_spot(f"beyond the first {MAX_BATCH}")


def test_the_agent_holds_no_descriptor_for_a_process_that_has_gone(node):
    with Workload(node) as parent, Trace(parent.pid) as trace:

        def held():
            links = (os.path.realpath(fd) for fd in Path(f"/proc/{trace.channel.pid}/fd").iterdir())
            return sum("libcuda" in link or "bpf_link" in link for link in links)

        trace.wait_intervals(4)
        before = held()
        worker = parent.fork()
        worker.initialise()
        trace.wait_traced(worker.pid)
        assert held() > before
        worker.exit()
        wait_for(lambda: held() == before, "the descriptors to be closed", timeout_s=30)
