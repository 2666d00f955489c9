"""Each source of kernel names on its own, with real probes. Unless a test says otherwise, handles hold no name."""

from pathlib import Path

import pytest

from kubectl_gpudebug.agent.probes.layout import NAME_BYTES
from kubectl_gpudebug.records.trace import KernelName
from kubectl_gpudebug.text.kernel_names import kernel_label
from tests.bed.host import run
from tests.gpusim import nvidia
from tests.gpusim.build import build
from tests.gpusim.workload import Program, Workload
from tests.probes.tracing import Trace

HIDDEN = {"GPUSIM_NAMES": "hidden"}
PRIVATE_HANDLES = HIDDEN | {"GPUSIM_LAUNCH": "function"}
SCALE, SCALE_NAME = "_Z5scalePffi", "scale(float*, float, int)"
SHIFT, SHIFT_NAME = "_Z5shiftPd", "shift(double*)"
LABELS = {"plain", "in_c", "hidden<float…>", "each<gelu…>", "each<relu…>"}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """named_kernels.cu from the real nvcc, with CUDA 13's launch stubs and with those of CUDA 12."""
    folder = tmp_path_factory.mktemp("kernels")
    nvcc = nvidia.compiler() / "bin/nvcc", "-allow-unsupported-compiler", "--extended-lambda", "-O2", "-cudart=none"
    source = Path(__file__).with_name("named_kernels.cu")
    runtime = f"-L{build() / 'lib'}", f"-L{nvidia.compiler() / 'lib'}", "-l:libcudart.so.13"
    for name, flags in {"cuda13": (), "cuda12": ("-Xcompiler=-D__NV_LEGACY_LAUNCH",)}.items():
        run(*nvcc, *flags, source, *runtime, f"-Xlinker=-rpath={build() / 'lib'}", "-o", folder / name)
    run("strip", folder / "cuda13", "-o", folder / "stripped")
    return folder


def verdicts(trace):
    """The last word on each handle."""
    return list({record.handle: record for record in trace.all(KernelName)}.values())


def named(trace):
    return {record.name: record.source for record in verdicts(trace) if record.named}


def launch_until(trace, launch, condition):
    """Launches must go on, since the runtime is watched only now and then."""

    def met():
        launch()
        return condition()

    trace.wait(met, "the kernels' names")


def launch_each(workload, kernels):
    for kernel in kernels:
        workload.call("cuLaunchKernel", kernel=kernel)


def trace_loaded_before(kernels, env=None, condition=None):
    """A trace of kernels that were all looked up before it began."""
    with Workload(env=env) as workload:
        launch_each(workload, kernels)
        with Trace(workload.pid) as trace:
            launch_each(workload, kernels)
            trace.wait(lambda: len(verdicts(trace)) == len(kernels), "a verdict on each kernel")
            if condition:
                trace.wait(lambda: condition(trace), "the kernels' names")
    return trace


@pytest.mark.parametrize(
    ("program", "env", "request_", "source"),
    [
        pytest.param("cuda12", HIDDEN, {"layer": "runtime"}, "host symbol", id="host symbols"),
        pytest.param("cuda12", HIDDEN, {}, "host symbol", id="host symbols by pairing"),
        pytest.param("cuda13", HIDDEN, {"layer": "runtime"}, "handle static", id="statics"),
        pytest.param("cuda13", PRIVATE_HANDLES, {}, "handle static", id="statics by pairing"),
        pytest.param("cuda13", PRIVATE_HANDLES, {"attach_method": "perf"}, "handle static", id="with perf events"),
    ],
)
def test_kernels_built_by_nvcc_are_named_from_the_symbol_table(programs, program, env, request_, source):
    with Program([programs / program], env=env) as job, Trace(job.pid, **request_) as trace:
        launch_until(trace, lambda: job.ask("go"), lambda: len(named(trace)) == len(LABELS))

    assert set(named(trace).values()) == {source}
    assert {kernel_label(kernel.name, kernel.named) for kernel in trace.summary.kernels} == LABELS
    assert {"plain(float*)", "void ops::(anonymous namespace)::hidden<float, 2>(float*)"} <= named(trace).keys()


def test_a_device_lambda_reads_as_an_ordinary_one(programs):
    with Program([programs / "cuda13"], env=HIDDEN) as job, Trace(job.pid) as trace:
        launch_until(trace, lambda: job.ask("go"), lambda: len(named(trace)) == len(LABELS))

    inner = "ops::gelu(double)::{lambda(float)}"
    for closure in (f"ops::gpu_kernel<{inner}>({inner} const&)::{{lambda(int)}}", "ops::relu(long)::{lambda(...)}"):
        assert f"void ops::each<{closure}>({closure})" in trace.kernels


def test_the_kernels_of_a_stripped_program_go_by_its_name_and_not_by_the_runtimes(programs):
    with Program([programs / "stripped"], env=PRIVATE_HANDLES) as job, Trace(job.pid) as trace:
        launch_until(trace, lambda: job.ask("go"), lambda: [v.name for v in verdicts(trace)] == ["stripped"] * 5)

    assert [kernel_label(kernel.name, kernel.named) for kernel in trace.summary.kernels] == ["unnamed in stripped"]


@pytest.mark.every_function
def test_a_kernel_is_named_when_it_is_known_by_two_other_handles():
    with Workload(load=("driver", "runtime"), env=PRIVATE_HANDLES) as workload:
        workload.call("cudaLaunchKernel", kernel=SCALE)
        workload.call("cuKernelGetFunction", kernel=SCALE, handle="kernel")
        with Trace(workload.pid) as trace:
            workload.call("cudaLaunchKernel", kernel=SCALE)
            workload.call("cuKernelGetFunction", kernel=SCALE, handle="kernel")
            launch_until(trace, lambda: workload.call("cudaLaunchKernel", kernel=SCALE), lambda: named(trace))

    assert named(trace) == {SCALE_NAME: "host symbol"}


@pytest.mark.every_function
def test_look_ups_seen_while_attached_name_kernels():
    with Workload(env=HIDDEN) as workload, Trace(workload.pid) as trace:
        workload.call("cuLaunchKernel", 2, kernel="ampere_sgemm_128x64_nn")
        workload.call("cuLaunchKernel", 3, kernel=SHIFT, handle="kernel")
        trace.wait(lambda: len(named(trace)) == 2, "both names")

    assert trace.kernels == {"ampere_sgemm_128x64_nn": 2, SHIFT_NAME: 3}
    assert set(named(trace).values()) == {"look-up"}


@pytest.mark.every_function
def test_a_function_takes_the_name_of_the_library_kernel_that_it_came_from():
    with Workload(load=("runtime",), env=PRIVATE_HANDLES) as workload, Trace(workload.pid) as trace:
        workload.call("cudaLaunchKernel", kernel=SHIFT)
        trace.wait(lambda: named(trace), "the name")

    assert named(trace) == {SHIFT_NAME: "look-up"}


@pytest.mark.every_function
def test_a_name_too_long_for_the_probe_is_marked_as_cut():
    with Workload(env=HIDDEN) as workload, Trace(workload.pid) as trace:
        workload.call("cuLaunchKernel", kernel="k" * 3000)
        trace.wait(lambda: named(trace), "the name")

    assert trace.kernels == {"k" * (NAME_BYTES - 1) + "…": 1}


@pytest.mark.parametrize(("symbol", "name"), [(SHIFT, SHIFT_NAME), ("triton_poi_fused_add_0",) * 2])
def test_a_string_in_the_handle_that_can_only_be_a_kernels_name_is_believed(symbol, name):
    assert named(trace_loaded_before([symbol])) == {name: "handle memory"}


def test_strings_in_handles_that_prove_nothing_are_refused():
    trace = trace_loaded_before(["default_stream", "_Z99cut_short", "not a symbol"])

    assert not named(trace)
    assert [(kernel.name.partition(".")[0], kernel.count) for kernel in trace.summary.kernels] == [("libffi", 3)]


def test_a_plain_name_is_believed_where_two_other_handles_keep_theirs():
    trace = trace_loaded_before([SCALE, SHIFT, "ampere_sgemm", "not a symbol"], condition=lambda t: len(named(t)) >= 3)

    assert named(trace) == dict.fromkeys([SCALE_NAME, SHIFT_NAME, "ampere_sgemm"], "handle memory")


@pytest.mark.every_function
def test_a_name_further_from_the_handle_is_believed_only_after_a_known_kernel_showed_the_way():
    with Workload(env={"GPUSIM_NAMES": "nested"}) as workload:
        launch_each(workload, [SHIFT])
        with Trace(workload.pid) as trace:
            launch_each(workload, [SHIFT])
            assert not trace.wait(lambda: verdicts(trace), "a verdict")[0].named

            launch_each(workload, [SCALE])
            trace.wait(lambda: len(named(trace)) == 2, "both names")

    assert named(trace) == {SCALE_NAME: "look-up", SHIFT_NAME: "handle memory"}


def test_with_no_clue_a_kernel_goes_by_the_calling_library():
    trace = trace_loaded_before([SCALE, SHIFT], HIDDEN)

    assert {(record.named, record.source) for record in trace.all(KernelName)} == {(False, "caller")}
    [kernel] = trace.summary.kernels
    assert kernel_label(kernel.name, kernel.named).startswith("unnamed in libffi")
