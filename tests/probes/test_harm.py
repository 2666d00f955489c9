"""However a trace ends and whatever the kernel, the target is left as it was."""

import ctypes
import os
import signal
import struct
import subprocess
import sys

import pytest

from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.gpu import GpuSample
from tests.bed.cluster import PLUGIN
from tests.bed.host import wait_for
from tests.gpusim.node import install_driver
from tests.gpusim.workload import LaunchLoop, Workload
from tests.probes.tracing import Trace, agent_that_believes, patched_offsets

METHODS = ["auto", "perf"]


@pytest.fixture
def node(tmp_path):
    return install_driver(tmp_path / "driver")


def allow_everything_with_seccomp():
    allow = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000))
    program = ctypes.create_string_buffer(struct.pack("HP", 1, ctypes.addressof(allow)))
    assert ctypes.CDLL(None).prctl(22, ctypes.c_ulong(2), program) == 0


@pytest.mark.parametrize("method", METHODS)
def test_no_breakpoint_outlasts_a_trace_or_reaches_a_neighbour(node, method):
    with Workload(node) as workload, Workload(node) as neighbour:
        with Trace(workload.pid, attach_method=method) as trace:
            assert patched_offsets(workload.pid, "libcuda")
            assert patched_offsets(neighbour.pid, "libcuda") == []
            workload.call("cuLaunchKernel", 3)
            neighbour.call("cuLaunchKernel", 50)

        assert patched_offsets(workload.pid, "libcuda") == []
        assert trace.calls == {"cuLaunchKernel": 3}


@pytest.mark.parametrize("method", METHODS)
def test_killing_the_agent_in_mid_call_leaves_the_target_working(node, method):
    with Workload(node) as workload:
        with Trace(workload.pid, attach_method=method) as trace:
            workload.call("cuLaunchKernel", ns=1_500_000_000)
            workload.send("call cuStreamSynchronize")
            trace.wait_intervals(1)
            os.kill(trace.channel.pid, signal.SIGKILL)
            assert workload.receive()["codes"] == {"0": 1}

        wait_for(lambda: not patched_offsets(workload.pid, "libcuda"), "the probes to go")
        assert workload.call("cuLaunchKernel", 5)["codes"] == {0: 5}
    assert trace.summary.end.reason == "agent-failed"
    assert "signal 9" in trace.summary.end.detail


def test_killing_the_client_detaches_the_probes(node):
    with Workload(node) as workload:
        command = [PLUGIN, "attach", "--pid", str(workload.pid), "-o", "json"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as client:
            assert client.stderr.readline().startswith("Tracing")
            assert patched_offsets(workload.pid, "libcuda")
            client.kill()

        wait_for(lambda: not patched_offsets(workload.pid, "libcuda"), "the probes to go")


def test_a_target_that_exits_ends_the_trace_with_its_totals(node):
    with Workload(node) as workload, Trace(workload.pid) as trace:
        workload.call("cuLaunchKernel", 9)
        workload.process.kill()
        trace.wait(lambda: trace.summary.end, "the end")

    assert trace.summary.end.reason == "target-exited"
    assert trace.calls == {"cuLaunchKernel": 9}


def test_a_seccomp_filtered_target_gets_entry_probes_alone_where_return_probes_would_kill_it(node):
    with Workload(node, preexec_fn=allow_everything_with_seccomp) as workload:
        with Trace(workload.pid, agent_that_believes(release="6.12.9")) as trace:
            workload.call("cuMemcpyHtoDAsync_v2", 4, bytes=64)

        (call,) = trace.summary.calls
    assert (call.count, call.bytes, call.p50_ns, call.errors) == (4, 256, None, None)
    assert trace.blind_spot("Durations, return codes")


def test_arm64_gets_nvml_and_no_probes(node):
    with Workload(node) as workload, Trace(workload.pid, agent_that_believes(machine="aarch64")) as trace:
        assert patched_offsets(workload.pid, "libcuda") == []
        trace.wait(lambda: trace.all(GpuSample), "a reading")

    assert trace.summary.calls is None
    assert trace.blind_spot("--allow-single-step")


def test_a_client_that_stops_reading_loses_events_and_no_totals(node):
    with LaunchLoop(node, count=200_000) as loop, Trace(loop.pid) as trace:
        trace.reading.clear()
        loop.round()

    assert trace.calls["cuLaunchKernel"] == 200_000
    assert 0 < trace.summary.tracer.dropped_events == 200_000 - len(trace.events("cuLaunchKernel"))


def test_a_starved_agent_loses_events_and_no_totals(node):
    with LaunchLoop(node, count=200_000) as loop, Trace(loop.pid) as trace:
        os.kill(trace.channel.pid, signal.SIGSTOP)
        loop.round()
        os.kill(trace.channel.pid, signal.SIGCONT)

    assert trace.calls["cuLaunchKernel"] == 200_000
    assert 0 < trace.summary.tracer.dropped_events == 200_000 - len(trace.events("cuLaunchKernel"))


def test_above_the_overhead_limit_the_launches_probes_are_really_detached_between_windows(node):
    with LaunchLoop(node, seconds=600) as loop, Trace(loop.pid, max_overhead_pct=5.0, keep_events=False) as trace:
        probed = len(patched_offsets(loop.pid, "libcuda"))
        loop.send("go")
        trace.wait(lambda: len(patched_offsets(loop.pid, "libcuda")) == probed - 6, "a pause")  # three, and _ptsz
        trace.wait_intervals()
        counted = trace.calls["cuLaunchKernel"]
        trace.wait(lambda: trace.calls["cuLaunchKernel"] > counted, "the next window")

    (call,) = trace.summary.calls
    assert trace.summary.tracer.coverage_pct < 90
    assert call.estimated_count > call.count
    assert trace.blind_spot("between windows")


def test_a_pid_that_does_not_exist_is_refused():
    with subprocess.Popen([sys.executable, "-c", ""]) as gone:
        gone.wait()

    with pytest.raises(GpuDebugError, match=f"no running process has PID {gone.pid}"), Trace(gone.pid):
        pass
