"""What the probes miss is said, and stays said for as long as it taints the totals."""

import shutil
import sys

import pytest

from kubectl_gpudebug.agent.probes.libraries import LibraryFinder, MappedLibraries
from kubectl_gpudebug.records.trace import Process, ProcessExit
from tests.gpusim.build import build
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Workload
from tests.probes.tracing import Trace

AGENT_WITH_ONE_SLOT = [
    sys.executable,
    "-c",
    "from kubectl_gpudebug.agent.probes import layout; layout.MAX_PROCESSES = 2; "  # calibration keeps one
    "from kubectl_gpudebug.agent.__main__ import main; main()",
]


@pytest.fixture
def node(tmp_path):
    return install_driver(tmp_path / "driver")


def test_the_runtime_layers_limits_outlast_the_worker_whose_calls_it_counted(node):
    with Workload(node, load=["none"]) as parent:
        worker = parent.fork()
        worker.load("runtime")
        with Trace(parent.pid, layer="runtime") as trace:
            worker.call("cudaLaunchKernel", 3)
            worker.exit()
            trace.wait(lambda: trace.all(ProcessExit), "its exit")
            trace.wait_intervals()

    assert trace.calls == {"cudaLaunchKernel": 3}
    assert trace.blind_spot(f"PID {worker.pid}: traced in the CUDA runtime")


def test_a_process_for_which_no_slot_is_left_is_a_blind_spot(node):
    with Workload(node) as parent, Trace(parent.pid, AGENT_WITH_ONE_SLOT) as trace:
        trace.wait_intervals()
        assert not trace.blind_spot("Some processes were not traced")
        worker = parent.fork()
        worker.initialise()
        trace.wait(lambda: trace.blind_spot("Some processes were not traced"), "the blind spot")
        worker.exit()
        trace.wait_intervals()

    assert [process.pid for process in trace.all(Process)] == [parent.pid]
    assert trace.blind_spot("Some processes were not traced")


def test_a_capture_that_began_before_the_attach_is_owned_up_to(node):
    with Workload(node) as workload:
        workload.call("cuStreamBeginCapture_v2")
        with Trace(workload.pid) as trace:
            workload.call("cuLaunchKernel", 7)
            workload.call("cuStreamEndCapture")

    assert trace.blind_spot("the capture began while the probes were detached")


def test_many_runtimes_do_not_crowd_out_the_driver(node, tmp_path):
    with Workload(node) as workload:
        for copy in range(20):
            workload.load(
                "runtime", shutil.copy(next(build().glob("lib/libcudart.so*")), tmp_path / f"libcudart-{copy}.so")
            )
        with Trace(workload.pid) as trace:
            workload.call("cuLaunchKernel", 9)

    assert trace.calls == {"cuLaunchKernel": 9}
    assert trace.blind_spot("only some of the many copies of the CUDA runtime")


def test_reading_a_processes_files_stops_when_time_is_up_and_goes_on_later(node):
    with Workload(node, load=["driver", "runtime"]) as workload:
        libraries = MappedLibraries(LibraryFinder(), workload.pid)
        time_left = iter([True])
        assert not libraries.refresh(lambda: next(time_left, False))
        assert [library.layer for library in libraries] == ["driver"]
        assert libraries.refresh()
        assert [library.layer for library in libraries] == ["driver", "runtime"]
