"""Programs built by NVIDIA's nvcc, on its real runtime. With no driver their calls fail, but are traced."""

import pytest

from tests.gpusim import nvidia
from tests.gpusim.build import build
from tests.gpusim.workload import Program
from tests.probes.tracing import Trace

INSUFFICIENT_DRIVER = 35
STRIPPED = "its symbols are stripped"


@pytest.fixture
def start(tmp_path):
    # The loader stops at this empty file, so that a machine's own driver stays out of the test.
    (tmp_path / "libcuda.so.1").touch()

    def start(linking, **env):
        search_path = f"{tmp_path}:{nvidia.real_runtime(13)}"
        return Program([nvidia.nvcc_programs() / linking], env={"LD_LIBRARY_PATH": search_path, **env})

    return start


@pytest.mark.parametrize(("linking", "method"), [("static", "auto"), ("static", "perf"), ("shared", "auto")])
def test_calls_are_counted_and_kernels_named_after_a_late_attach(start, linking, method):
    with start(linking) as program:
        program.ask("2")
        with Trace(program.pid, layer="runtime", attach_method=method) as trace:
            assert program.ask("5") == {"code": INSUFFICIENT_DRIVER}
            trace.wait(lambda: sum(kernel.named for kernel in trace.summary.kernels) == 2, "the kernels' names")

    assert trace.calls == {"cudaLaunchKernel": 10, "cudaMemcpy": 5, "cudaDeviceSynchronize": 5}
    assert trace.kernels == {"saxpy(float, float const*, float*)": 5, "void fill<float>(float*, float)": 5}
    assert [(copy.direction, copy.bytes, copy.failed_bytes) for copy in trace.summary.copies] == [("HtoD", 0, 5120)]
    assert {error.name for error in trace.summary.errors} == {"cudaErrorInsufficientDriver"}
    e = trace.events("cudaLaunchKernel")[0]
    assert (e.grid_x, e.grid_y, e.grid_z, e.block_x, e.block_y, e.block_z) == (4, 5, 6, 7, 8, 9)
    assert not trace.blind_spot(STRIPPED)


def test_a_stripped_program_on_the_shared_runtime_is_counted_and_its_kernels_go_by_its_file_name(start):
    with start("shared-stripped") as program, Trace(program.pid) as trace:
        program.ask("5")

    assert trace.calls["cudaLaunchKernel"] == sum(kernel.count for kernel in trace.summary.kernels) == 10
    assert all("shared-stripped" in kernel.name and not kernel.named for kernel in trace.summary.kernels)
    assert not trace.blind_spot(STRIPPED)


def test_a_stripped_static_runtime_is_a_blind_spot(start):
    with start("stripped") as program, Trace(program.pid) as trace:
        program.ask("5")

    assert trace.calls == {}
    assert trace.blind_spot(STRIPPED).startswith("Calls from stripped:")
    assert not trace.blind_spot("No process has loaded CUDA")


def test_with_a_stripped_static_runtime_the_driver_is_traced_instead(start):
    driver = str(build() / "driver" / "libcuda.so.1")
    with start("stripped", LD_PRELOAD=driver) as program, Trace(program.pid, layer="runtime") as trace:
        trace.wait_traced(program.pid)

    assert trace.blind_spot("no CUDA runtime with symbols is loaded, so the driver is traced")
    assert not trace.blind_spot(STRIPPED)
