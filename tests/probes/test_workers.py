"""A data loader's workers get no probe, and a process that does use CUDA gets one however it began."""

import sys
from pathlib import Path

import pytest

from kubectl_gpudebug.records.trace import Process
from tests.gpusim import nvidia
from tests.gpusim.build import build
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, Workload, scenario_command
from tests.probes.tracing import Trace

NO_THREAD = {"GPUSIM_THREAD": "0"}

SPAWNING = """
import os, subprocess, sys
sys.path.insert(0, sys.argv[1])
from sim.gpu import Gpu
Gpu()
os.environ.update({"RANK": rank for rank in sys.argv[2:]})
worker = "import ctypes; driver = ctypes.CDLL('libcuda.so.1'); print(flush=True); input(); driver.cuInit(0); input()"
child = subprocess.Popen([sys.executable, "-c", worker], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
child.stdout.readline()
print("ready", flush=True)
input()
child.stdin.write(b"\\n")
print(f'{{"pid": {child.pid}}}', flush=True)
input()
"""

FORKING_BEFORE_INIT = """
import ctypes, os, sys
driver = ctypes.CDLL(sys.argv[1])
if os.fork():
    sys.exit(os.wait()[1])
print("ready", flush=True)
input()
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
print(f'{{"pid": {os.getpid()}}}', flush=True)
sys.stdin.read()
"""


def probed_pids(trace):
    return {process.pid for process in trace.all(Process)}


@pytest.mark.parametrize("method", ["auto", "perf"])
def test_workers_that_come_and_go_get_no_probe_and_spoil_no_figure(tmp_path, method):
    command = scenario_command("loader-pod", "--ranks", 2, "--workers", 6, "--epochs", 2, "--steps", 25)
    with Program(command, install_driver(tmp_path)) as job, Trace(job.pid, attach_method=method, stacks=False) as trace:
        ranks = set(map(int, Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()))
        launches = job.ask("")["launches"]

    summary = trace.summary
    assert probed_pids(trace) == ranks
    assert (trace.calls["cuLaunchKernel"], summary.tracer.coverage_pct) == (2 * launches, 100)
    assert [process.host.workers for process in summary.processes] == [6, 6]
    assert not trace.blind_spot("refused")


def test_a_fork_is_traced_once_the_drivers_variables_change_and_the_time_before_is_not_covered():
    with Workload(env=NO_THREAD) as parent, Trace(parent.pid) as trace:  # no thread, and NVML does not see it
        idle, busy = parent.fork(), parent.fork()
        trace.wait_intervals()
        assert probed_pids(trace) == {parent.pid}
        busy.start("cuLaunchKernel")
        trace.wait_traced(busy.pid)
        for child in (idle, busy):
            child.exit()

    assert probed_pids(trace) == {parent.pid, busy.pid}
    assert [process.coverage_pct < 100 for process in trace.summary.processes] == [False, True]


def test_a_fork_that_stands_still_is_traced_because_nvml_lists_it(tmp_path):
    command = [sys.executable, "-c", FORKING_BEFORE_INIT, "libcuda.so.1"]
    with Program(command, install_driver(tmp_path), NO_THREAD) as launcher:
        rank = launcher.ask("")["pid"]
        with Trace(launcher.pid) as trace:
            trace.wait_traced(rank)


def test_a_rank_that_has_not_used_cuda_yet_is_traced():
    with Program([sys.executable, "-Bc", SPAWNING, build() / "scenarios", 3]) as parent, Trace(parent.pid) as trace:
        assert [process.rank for process in trace.all(Process)] == [None, 3]


def test_a_spawned_worker_that_only_loads_the_driver_gets_no_probe_until_it_initialises_it():
    with Program([sys.executable, "-Bc", SPAWNING, build() / "scenarios"]) as parent, Trace(parent.pid) as trace:
        trace.wait_intervals()
        assert probed_pids(trace) == {parent.pid}
        trace.wait_traced(parent.ask("")["pid"])


def test_a_fork_that_initialises_nvidias_own_driver_is_traced():
    # Its cuInit would leave a device node behind.
    private_dev = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /dev && exec "$@"', "sh"]
    command = [*private_dev, sys.executable, "-c", FORKING_BEFORE_INIT, nvidia.real_driver("595") / "libcuda.so.1"]
    with Program(command) as parent, Trace(parent.pid) as trace:
        trace.wait_intervals()
        assert probed_pids(trace) == {parent.pid}
        trace.wait_traced(parent.ask("")["pid"])
