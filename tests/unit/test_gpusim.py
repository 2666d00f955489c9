"""The simulated GPU behaves as the tests that rely on it assume."""

import ctypes
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

import pynvml
import pytest

from tests.gpusim import node, nvidia
from tests.gpusim.build import build
from tests.gpusim.scenarios.sim.arguments import api_of, knows
from tests.gpusim.workload import LaunchLoop, Program, Workload, WorkloadError, scenario_command

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="the simulator needs Linux")]
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="about x86-64 binaries")

MS = 1_000_000
HOUR = 3_600_000 * MS
GIB = 1 << 30
KERNEL = "_Z10vector_addPKfS0_Pfi"
INVALID_HANDLE = 400
NOT_READY = 600


@pytest.fixture
def state(tmp_path):
    return node.install_driver(tmp_path / "driver", gpus=2)


@pytest.fixture
def workload(state):
    with Workload(state) as started:
        yield started


@pytest.fixture
def gpus(state, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(state.with_name("libnvidia-ml.so.1"))))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    pynvml.nvmlInit()
    yield [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    pynvml.nvmlShutdown()


def utilization(gpu):
    return pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def timed_ns(workload, *calls):
    start_ns = time.monotonic_ns()
    for symbol, options in calls:
        workload.call(symbol, **options)
    return time.monotonic_ns() - start_ns


def exported(library):
    listing = subprocess.run(["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True)
    return [symbol for symbol in re.findall(r" T (\w+)", listing.stdout) if not symbol.startswith("gpusim")]


def in_working_order(symbols):
    """Those that the script can call on their own, allocations before frees."""
    alone = [symbol for symbol in symbols if knows(symbol) and "Capture" not in symbol]
    return sorted(alone, key=lambda symbol: bool(re.search("Free|Release|Unregister", symbol)))


def test_a_launch_returns_while_its_kernel_runs(workload):
    workload.call("cuLaunchKernel", ns=HOUR)
    assert workload.call("cuStreamQuery")["codes"] == {NOT_READY: 1}
    assert workload.call("cuStreamQuery", stream=0)["codes"] == {0: 1}


@pytest.mark.parametrize(
    ("symbol", "options"),
    [
        ("cuStreamSynchronize", {"stream": 0}),
        ("cuCtxSynchronize_v2", {}),
        ("cuMemcpyDtoH_v2", {}),
        ("cuMemcpyDtoHAsync_v2", {"stream": 0, "host": "pageable"}),
    ],
)
def test_syncs_and_blocking_copies_wait_for_the_queue(workload, symbol, options):
    launches = ("cuLaunchKernel", {"count": 10, "ns": 10 * MS, "stream": 0})
    assert timed_ns(workload, launches, (symbol, options)) >= 100 * MS


def test_launches_wait_once_the_queue_is_full(workload):
    assert (
        timed_ns(workload, ("cuLaunchKernel", {"ns": 200 * MS}), ("cuLaunchKernel", {"count": 1024, "ns": 1}))
        > 200 * MS
    )


def test_captured_work_runs_only_when_its_graph_is_launched(workload):
    workload.call("cuStreamBeginCapture_v2")
    workload.call("cuLaunchKernel", 2, ns=HOUR)
    workload.call("cuStreamEndCapture")
    assert workload.call("cuStreamQuery")["codes"] == {0: 1}
    assert workload.counts()["calls"]["cuLaunchKernel"]["captured"] == 2
    assert workload.counts()["kernels"] == {}
    workload.call("cuGraphInstantiateWithFlags")
    workload.call("cuGraphLaunch")
    assert workload.call("cuStreamQuery")["codes"] == {NOT_READY: 1}


@pytest.mark.parametrize(
    ("layer", "library", "table"),
    [
        ("driver", "driver/libcuda.so.1", "calls"),
        ("runtime", "lib/libcudart.so.13", "runtime_calls"),
        ("nccl", "lib/libnccl.so.2", "nccl_calls"),
    ],
)
def test_every_form_counts_once_with_its_bytes(state, layer, library, table):
    with Workload(state, [layer], env={"GPUSIM_GPUS": "0,1"}) as workload:
        for symbol in in_working_order(exported(build() / library)):
            workload.reset()
            assert set(workload.call(symbol)["codes"]) <= {0, NOT_READY}, symbol
            sized = re.search("Memcpy|Memset|[Aa]lloc|MemCreate|HostRegister|nccl(?!Group)", symbol)
            counts = workload.counts()
            row = {"count": 1, "errors": 0, "captured": 0, "bytes": 4096 if sized else 0}
            assert counts[table] == {api_of(symbol).lstrip("_"): row}, symbol
            if "Memcpy" in symbol:
                assert list(counts["copies"].values()) == [{"count": 1, "bytes": 4096, "failed_bytes": 0}], symbol


@pytest.mark.parametrize("direction", ["HtoD", "DtoH", "DtoD", "PtoP", "HtoH"])
def test_unified_copies_take_their_direction_from_the_addresses(state, direction):
    with Workload(state, env={"GPUSIM_GPUS": "0,1"}) as workload:
        for symbol in ("cuMemcpy", "cuMemcpy2D_v2", "cuMemcpy3D_v2", "cuMemcpy3DBatchAsync_v2"):
            workload.call(symbol, direction=direction, bytes=64)
        assert workload.counts()["copies"] == {direction: {"count": 4, "bytes": 256, "failed_bytes": 0}}


def test_failed_calls_count_but_their_bytes_are_kept_apart(workload):
    workload.fail("cuMemcpyHtoD_v2", 700, 2)
    assert workload.call("cuMemcpyHtoD_v2", 5, bytes=32)["codes"] == {700: 2, 0: 3}
    assert workload.counts()["copies"] == {"HtoD": {"count": 5, "bytes": 96, "failed_bytes": 64}}


def test_counts_are_exact_across_threads_and_for_any_name(workload):
    name = 'a "b"\\\n\x1b[2J=é'
    workload.call("cuLaunchKernel", 5000, threads=4, kernel=name)
    assert workload.counts()["kernels"] == {name: 20000}


def test_a_forked_child_counts_for_itself(workload):
    workload.call("cuLaunchKernel", 2)
    child = workload.fork()
    child.call("cuLaunchKernel", 3)
    assert (workload.counts()["kernels"], child.counts()["kernels"]) == ({KERNEL: 2}, {KERNEL: 3})
    child.exit()
    assert not Path(f"/proc/{child.pid}").exists()


@pytest.mark.parametrize(("mode", "maps_driver"), [("", True), ("bypass", True), ("alone", False)])
@pytest.mark.parametrize("handle", ["function", "kernel"])
def test_the_runtime_reaches_the_queue_in_every_mode(state, mode, maps_driver, handle):
    with Workload(state, ["runtime"], env={"GPUSIM_RUNTIME": mode}) as workload:
        workload.call("cudaLaunchKernel", 2, ns=HOUR, kernel="k", handle=handle)
        assert workload.call("cudaStreamQuery")["codes"] == {NOT_READY: 1}
        assert workload.counts()["kernels"] == {"k": 2}
        assert ("/libcuda.so" in Path(f"/proc/{workload.pid}/maps").read_text()) == maps_driver


def test_a_bad_command_is_reported_and_the_workload_carries_on(state):
    with Workload(state, ["none"]) as workload:
        with pytest.raises(WorkloadError, match="load driver"):
            workload.call("cuLaunchKernel")
        workload.load("driver")
        assert workload.call("cuLaunchKernel")["codes"] == {0: 1}


def test_a_workload_with_a_fifo_outlives_those_who_connect(state, tmp_path):
    with Program(scenario_command("scripted", "--fifo", tmp_path / "fifo"), state) as server:
        for total in (1, 2):
            with Workload(command=scenario_command("scripted", "--connect", tmp_path / "fifo")) as client:
                client.call("cuLaunchKernel")
                assert (client.pid, client.counts()["kernels"]) == (server.pid, {KERNEL: total})


@pytest.mark.parametrize(
    ("name", "version", "per_thread", "symbol"),
    [
        ("cuMemcpyHtoDAsync", 12000, True, "cuMemcpyHtoDAsync_v2_ptsz"),
        ("cuCtxSynchronize", 12000, False, "cuCtxSynchronize"),
        ("cuCtxSynchronize", 13000, False, "cuCtxSynchronize_v2"),
    ],
)
def test_a_function_asked_for_by_name_is_the_exported_one(name, version, per_thread, symbol):
    driver, found = ctypes.CDLL(str(build() / "driver/libcuda.so.1")), ctypes.c_void_p()
    driver.cuGetProcAddress_v2(name.encode(), ctypes.byref(found), version, ctypes.c_uint64(2 * per_thread), None)
    assert found.value == ctypes.cast(driver[symbol], ctypes.c_void_p).value


def test_the_address_space_looks_like_a_cuda_process(workload):
    maps = Path(f"/proc/{workload.pid}/maps").read_text()
    reserved = [int(end, 16) - int(start, 16) for start, end in re.findall(r"(\w+)-(\w+) ---p", maps)]
    assert max(reserved) >= 80 * GIB
    workload.call("cuMemHostAlloc")
    pinned = re.compile(r"rw-s .* /dev/zero")
    assert len(pinned.findall(Path(f"/proc/{workload.pid}/maps").read_text())) == len(pinned.findall(maps)) + 1


@x86_only
def test_entry_points_begin_as_those_of_driver_595(state):
    for directory in (state.parent, nvidia.real_driver("595")):
        command = ["objdump", "--no-show-raw-insn", "--disassemble=cuLaunchKernel", directory / "libcuda.so.1"]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert re.findall(r":\t(\w+)", listing)[:3] == ["cmpl", "je", "push"]


@x86_only
@pytest.mark.parametrize(
    ("layer", "version", "code"), [("driver", "595", 3), ("driver", "575", 3), ("runtime", 12, 35)]
)
def test_the_script_runs_on_nvidias_libraries_where_calls_fail(layer, version, code):
    if Path("/proc/driver/nvidia").exists():
        pytest.skip("this machine has a GPU")
    if layer == "driver":
        library, simulated = nvidia.real_driver(version) / "libcuda.so.1", "driver/libcuda.so.1"
    else:
        library, simulated = nvidia.real_runtime(version) / f"libcudart.so.{version}", "lib/libcudart.so.13"
    with Workload(load=[f"{layer}={library}"], env={"LD_LIBRARY_PATH": ""}) as workload:
        for symbol in in_working_order(set(exported(library)) & set(exported(build() / simulated))):
            needs_handle = re.match("cuEvent|cuLibrary|cuKernel", symbol)
            assert set(workload.call(symbol)["codes"]) <= ({code, INVALID_HANDLE} if needs_handle else {code}), symbol


def test_utilization_follows_kernels_on_that_gpu_alone(workload, gpus):
    assert utilization(gpus[0]) == 0
    idle_power_mw = pynvml.nvmlDeviceGetPowerUsage(gpus[0])
    workload.call("cuLaunchKernel", ns=HOUR)
    eventually(lambda: utilization(gpus[0]) == 100)
    assert utilization(gpus[1]) == 0
    assert pynvml.nvmlDeviceGetPowerUsage(gpus[0]) > idle_power_mw
    assert [(s.pid, s.smUtil) for s in pynvml.nvmlDeviceGetProcessUtilization(gpus[0], 0)] == [(workload.pid, 100)]


def test_copies_show_as_pcie_traffic_and_not_as_utilization(workload, gpus):
    # Kernels and copies of 10 ms in turn, queued well ahead so that the host's speed does not matter.
    for _ in range(450):
        workload.call("cuLaunchKernel", ns=10 * MS)
        workload.call("cuMemcpyHtoDAsync_v2", bytes=240_000_000)
    eventually(lambda: 46 <= utilization(gpus[0]) <= 54)
    eventually(lambda: 11e9 < pynvml.nvmlDeviceGetPcieThroughput(gpus[0], pynvml.NVML_PCIE_UTIL_RX_BYTES) * 1024 < 13e9)
    assert pynvml.nvmlDeviceGetPcieThroughput(gpus[0], pynvml.NVML_PCIE_UTIL_TX_BYTES) == 0


def test_memory_runs_out_and_comes_back_when_its_owner_is_killed(state, workload, gpus):
    before = pynvml.nvmlDeviceGetMemoryInfo(gpus[0]).used
    with Workload(state) as other:
        other.call("cuMemAlloc_v2", bytes=60 * GIB)
        running = {p.pid: p.usedGpuMemory for p in pynvml.nvmlDeviceGetComputeRunningProcesses(gpus[0])}
        assert running == {workload.pid: before, other.pid: before + 60 * GIB}
        assert workload.call("cuMemAlloc_v2", bytes=60 * GIB)["codes"] == {2: 1}
    assert pynvml.nvmlDeviceGetMemoryInfo(gpus[0]).used == before
    assert workload.call("cuMemAlloc_v2", bytes=60 * GIB)["codes"] == {0: 1}


@pytest.mark.parametrize("by_uuid", [False, True])
def test_cuda_visible_devices_chooses_among_the_gpus_given(state, gpus, by_uuid):
    visible = node.gpu_uuids(state)[1][:12] if by_uuid else "1"
    with Workload(state, env={"GPUSIM_GPUS": "0,1", "CUDA_VISIBLE_DEVICES": visible}):
        assert [len(pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)) for gpu in gpus] == [0, 1]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root for a PID namespace")
def test_nvml_from_a_descriptor_in_another_pid_namespace_sees_memory_but_no_pids(state, workload):
    program = (
        "import ctypes, os, sys, pynvml as n\n"
        "n.nvmlLib = ctypes.CDLL(f'/proc/self/fd/{os.open(sys.argv[1], os.O_RDONLY)}')\n"
        "os.setuid(65534); n.nvmlInit(); gpu = n.nvmlDeviceGetHandleByIndex(0)\n"
        "print(n.nvmlDeviceGetMemoryInfo(gpu).used >> 30, n.nvmlDeviceGetComputeRunningProcesses(gpu))"
    )
    workload.call("cuMemAlloc_v2", bytes=5 * GIB)
    command = ["unshare", "--pid", "--fork", sys.executable, "-c", program, state.with_name("libnvidia-ml.so.1")]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "5 []\n"


def test_throttling_slows_kernels_and_shows_in_nvml(state, workload, gpus):
    node.set_throttle(state, "software-thermal")
    assert timed_ns(workload, ("cuLaunchKernel", {"ns": 100 * MS}), ("cuCtxSynchronize", {})) >= 200 * MS
    assert pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpus[0]) == 0x20
    workload.call("cuLaunchKernel", ns=HOUR)
    eventually(lambda: pynvml.nvmlDeviceGetClockInfo(gpus[0], pynvml.NVML_CLOCK_SM) == 705)


def test_only_xids_after_the_registration_are_delivered(state, gpus):
    node.inject_xid(state, 13, gpu=1)
    events = pynvml.nvmlEventSetCreate()
    pynvml.nvmlDeviceRegisterEvents(gpus[1], pynvml.nvmlEventTypeXidCriticalError, events)
    node.inject_xid(state, 79, gpu=1)
    event = pynvml.nvmlEventSetWait_v2(events, 0)
    assert (event.eventData, pynvml.nvmlDeviceGetUUID(event.device)) == (79, node.gpu_uuids(state)[1])
    with pytest.raises(pynvml.NVMLError_Timeout):
        pynvml.nvmlEventSetWait_v2(events, 0)


def test_mig_and_chosen_fields_are_not_supported(state, gpus):
    node.set_mig(state)
    node.set_unsupported(state, "nvmlDeviceGetMemoryInfo", gpu=1)
    with pytest.raises(pynvml.NVMLError_NotSupported):
        utilization(gpus[0])
    with pytest.raises(pynvml.NVMLError_NotSupported):
        pynvml.nvmlDeviceGetMemoryInfo(gpus[1], pynvml.nvmlMemory_v2)
    assert utilization(gpus[1]) == 0


def test_the_training_scenario_keeps_its_gpu_busy(state, gpus):
    with Program(scenario_command("training"), state):
        eventually(lambda: 75 <= utilization(gpus[0]) <= 95)


def test_the_launch_loop_makes_the_calls_asked_for_in_each_round():
    with LaunchLoop(threads=2, count=1000) as loop:
        assert [(r["calls"], r["errors"]) for r in (loop.round(), loop.round())] == [(2000, 0)] * 2
