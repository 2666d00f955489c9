"""What the probes count, against the simulator's own count and NVIDIA's real libraries."""

import ctypes
import subprocess

import pytest

from kubectl_gpudebug.agent.error_names import error_name
from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS, FUNCTIONS, PER_THREAD_SUFFIXES
from tests.gpusim import nvidia
from tests.gpusim.build import build
from tests.gpusim.node import install_driver
from tests.gpusim.scenarios.sim.arguments import knows
from tests.gpusim.workload import LaunchLoop, Workload
from tests.probes.tracing import Trace

METHODS = ["auto", "perf"]


@pytest.fixture
def node(tmp_path):
    return install_driver(tmp_path / "driver", gpus=2)


def exported(library):
    listing = subprocess.run(["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True)
    return {line.split()[-1].partition("@")[0] for line in listing.stdout.splitlines()}


def callable_symbols(layer, library, operations=("launch", "graph", "copy", "memset", "sync", "alloc", "free")):
    there = exported(library)
    rows = [function for function in FUNCTIONS if function.layer == layer and function.operation in operations]
    twins = (function.symbol + suffix for function in rows for suffix in ("", *PER_THREAD_SUFFIXES))
    return [symbol for symbol in dict.fromkeys(twins) if symbol in there and knows(symbol)]


def call_each(workload, symbols):
    for index, symbol in enumerate(symbols):
        direction = ("HtoD", "DtoH", "DtoD")[index % 3]
        workload.call(symbol, 3, bytes=4096 * (index + 1), direction=direction)  # rows need no padding


def assert_calls_match(summary, own):
    traced = {api.name for api in APIS if api.operation != "other"}
    assert {call.api: (call.count, call.errors, call.bytes or 0) for call in summary.calls} == {
        api: (row["count"], row["errors"], row["bytes"]) for api, row in own.items() if api in traced
    }


def assert_copies_match(summary, own):
    assert {copy.direction: (copy.bytes, copy.failed_bytes) for copy in summary.copies} == {
        direction: (row["bytes"], row["failed_bytes"]) for direction, row in own.items()
    }


@pytest.mark.every_function
def test_every_driver_function_counts_once_with_its_bytes_and_direction(node):
    symbols = callable_symbols("driver", build() / "driver/libcuda.so.1")
    with Workload(node) as workload:
        with Trace(workload.pid) as trace:
            call_each(workload, symbols)
        own = workload.counts()

    assert len(symbols) > 80
    assert_calls_match(trace.summary, own["calls"])
    assert_copies_match(trace.summary, own["copies"])


@pytest.mark.every_function
def test_every_runtime_function_counts_once_in_the_runtime_layer(node):
    symbols = callable_symbols("runtime", build() / "lib/libcudart.so.13")
    with Workload(node, load=["runtime"]) as workload:
        with Trace(workload.pid, layer="runtime") as trace:
            call_each(workload, symbols)
        own = workload.counts()

    assert len(symbols) > 50
    assert_calls_match(trace.summary, own["runtime_calls"])
    assert_copies_match(trace.summary, own["copies"])


def test_runtime_calls_count_in_the_driver_alone_by_default(node):
    with Workload(node, load=["runtime"]) as workload:
        with Trace(workload.pid) as trace:
            for symbol in ("cudaLaunchKernel", "cudaMemcpyAsync", "cudaStreamSynchronize", "cudaMalloc"):
                workload.call(symbol, 40)
        own = workload.counts()

    assert_calls_match(trace.summary, own["calls"])
    assert trace.calls["cuLaunchKernel"] == 40


@pytest.mark.every_function
def test_collectives_count_with_their_sizes(node):
    symbols = callable_symbols("nccl", build() / "lib/libnccl.so.2", ["collective"])
    with Workload(node, load=["driver", "nccl"]) as workload:
        with Trace(workload.pid) as trace:
            call_each(workload, symbols)
        own = workload.counts()

    assert len(symbols) == 11
    assert_calls_match(trace.summary, own["calls"] | own["nccl_calls"])


@pytest.mark.parametrize("method", METHODS)
def test_failed_calls_count_but_move_no_bytes(node, method):
    with Workload(node) as workload, Trace(workload.pid, attach_method=method) as trace:
        workload.fail("cuMemcpyHtoDAsync_v2", 700, 2)
        workload.call("cuMemcpyHtoDAsync_v2", 5, bytes=1024)
        workload.call("cuMemAlloc_v2", bytes=1 << 40)

    (copy,) = trace.summary.copies
    assert (copy.direction, copy.count, copy.bytes, copy.failed_bytes) == ("HtoD", 5, 3072, 2048)
    assert {(error.api, error.name, error.count) for error in trace.summary.errors} == {
        ("cuMemcpyHtoDAsync", "CUDA_ERROR_ILLEGAL_ADDRESS", 2),
        ("cuMemAlloc", "CUDA_ERROR_OUT_OF_MEMORY", 1),
    }


@pytest.mark.parametrize("method", METHODS)
def test_totals_are_exact_at_full_speed_on_two_threads(node, method):
    with LaunchLoop(node, threads=2, count=150_000) as loop:
        with Trace(loop.pid, attach_method=method, keep_events=False) as trace:
            loop.round()

        assert trace.calls["cuLaunchKernel"] == sum(trace.kernels.values()) == 300_000


def test_a_sync_lasts_as_long_as_the_work_it_waits_for(node):
    with Workload(node) as workload, Trace(workload.pid) as trace:
        workload.call("cuLaunchKernel", ns=400_000_000)
        waited_ns = workload.call("cuStreamSynchronize")["elapsed_ns"]

    (event,) = trace.events("cuStreamSynchronize")
    (sync,) = (call for call in trace.summary.calls if call.api == "cuStreamSynchronize")
    assert waited_ns / 2 < event.duration_ns <= waited_ns
    assert sync.total_ns == event.duration_ns
    assert sync.p50_ns == pytest.approx(event.duration_ns, rel=0.13)


def test_work_sent_to_a_capturing_stream_counts_as_captured(node):
    with Workload(node) as workload, Trace(workload.pid) as trace:
        workload.call("cuStreamBeginCapture_v2")
        workload.call("cuLaunchKernel", 7)
        workload.call("cuMemcpyHtoDAsync_v2", 2)
        workload.call("cuLaunchKernel", 1, stream=0)
        workload.call("cuStreamEndCapture")
        workload.call("cuLaunchKernel", 2)
        workload.call("cuGraphLaunch")

    (kernel,) = trace.summary.kernels
    assert (kernel.count, kernel.captured) == (3, 7)
    assert trace.summary.copies == ()
    assert trace.blind_spot("inside a CUDA graph")


def test_host_memory_and_unified_directions_are_inferred_and_labelled(node):
    with Workload(node) as workload, Trace(workload.pid) as trace:
        workload.call("cuMemcpyAsync", 2, direction="HtoD", host="pinned", bytes=128)
        workload.call("cuMemcpyHtoD_v2", 1, host="pageable", bytes=512)

    (copy,) = trace.summary.copies
    assert (copy.direction, copy.count, copy.inferred_direction_count) == ("HtoD", 3, 2)
    assert (copy.inferred_pinned_bytes, copy.inferred_pageable_bytes) == (256, 512)


def test_polling_calls_are_left_alone(node):
    with Workload(node) as workload, Trace(workload.pid) as trace:
        workload.call("cuEventQuery", 10)
        workload.call("cuStreamQuery", 10)
        workload.call("cuLaunchKernel")

    assert trace.calls == {"cuLaunchKernel": 1}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("version", ["595", "575"])
def test_the_real_driver_gives_its_arguments_and_errors(version, method):
    with Workload(load=[f"driver={nvidia.real_driver(version)}/libcuda.so.1"]) as workload:
        with Trace(workload.pid, attach_method=method) as trace:
            for symbol in ("cuLaunchKernel", "cuLaunchKernelEx"):
                workload.call(symbol, grid=(70000, 5, 6), block=(7, 8, 9), stream=0x5150)
            workload.call("cuMemcpyDtoHAsync_v2", 2, bytes=96)

        for api in ("cuLaunchKernel", "cuLaunchKernelEx"):
            (e,) = trace.events(api)
            assert (e.grid_x, e.grid_y, e.grid_z, e.block_x, e.block_y, e.block_z) == (70000, 5, 6, 7, 8, 9)
            assert (e.stream, e.code, e.tid) == (0x5150, 3, workload.pid)
    assert {error.name for error in trace.summary.errors} == {"CUDA_ERROR_NOT_INITIALIZED"}
    assert [(copy.direction, copy.bytes, copy.failed_bytes) for copy in trace.summary.copies] == [("DtoH", 0, 192)]


@pytest.mark.every_function
@pytest.mark.parametrize("version", [11, 12, 13])
def test_the_real_runtime_is_traced_when_no_driver_is_mapped(version, tmp_path):
    library = min(nvidia.real_runtime(version).glob(f"libcudart.so.{version}*"))
    with Workload(load=[f"runtime={library}"], env={"LD_LIBRARY_PATH": str(tmp_path)}) as workload:
        with Trace(workload.pid) as trace:
            workload.call("cudaLaunchKernel", grid=(4, 5, 6), block=(7, 8, 9), stream=0x5150)
            workload.call("cudaMemcpy2DAsync", direction="DtoH", bytes=640)
            if version > 11:
                workload.call("cudaMemcpyBatchAsync", stream=0x5151)

        (e,) = trace.events("cudaLaunchKernel")
    assert (e.grid_x, e.grid_y, e.grid_z, e.block_x, e.block_y, e.block_z, e.stream) == (4, 5, 6, 7, 8, 9, 0x5150)
    assert [event.stream for event in trace.events("cudaMemcpyBatchAsync")] == [0x5151] * (version > 11)
    assert {copy.direction: copy.failed_bytes for copy in trace.summary.copies}["DtoH"] == 640
    assert "cudaErrorInsufficientDriver" in {error.name for error in trace.summary.errors}
    assert trace.blind_spot("traced in the CUDA runtime")


def test_error_names_are_the_real_drivers():
    driver = ctypes.CDLL(str(nvidia.real_driver("595") / "libcuda.so.1"))
    name = ctypes.c_char_p()
    real = {code: name.value.decode() for code in range(1, 1000) if not driver.cuGetErrorName(code, ctypes.byref(name))}

    assert len(real) > 90
    assert {code: error_name("driver", code) for code in real} == real


def test_the_table_holds_every_launch_and_copy_of_the_real_driver():
    there = exported(nvidia.real_driver("595") / "libcuda.so.1")
    table = {function.symbol + suffix for function in FUNCTIONS for suffix in ("", *PER_THREAD_SUFFIXES)}
    prefixes = ("cuMemcpy", "cuMemset", "cuMemAlloc", "cuMemFree", "cuLaunchKernel", "cuGraphLaunch")
    missing = {symbol for symbol in there - table if symbol.startswith(prefixes)}

    # What remains takes 32-bit sizes. No header since CUDA 3.2 leads a program to it.
    assert [symbol for symbol in missing if f"{symbol}_v2" not in table] == []
