"""`cpu-throttled` for a local process in a cgroup with a real quota."""

import contextlib
import os

import pytest

from kubectl_gpudebug.agent.cgroup import find_cgroup
from kubectl_gpudebug.records.totals import Interval
from tests.bed import cgroups
from tests.findings.scenario import found
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, scenario_command
from tests.probes.tracing import Trace


@contextlib.contextmanager
def cgroup_with_quota(cores):
    own = find_cgroup("cpu")
    parent = own.directory if own.version == 1 else cgroups.delegating_ancestor(own.top, own.name.relative_to("/"))
    directory = parent / f"gpu-debug-test-{os.getpid()}"
    directory.mkdir()
    try:
        (directory / ("cpu.cfs_quota_us" if own.version == 1 else "cpu.max")).write_text(str(round(cores * 100_000)))
        yield directory
    finally:
        cgroups.remove(directory)


@pytest.mark.alone
@pytest.mark.parametrize(
    ("step", "blamed"),
    [
        pytest.param(("--cpu-ms", 10, "--gpu-ms", 20), True, id="the job wants five times its quota"),
        pytest.param(("--cpu-ms", 2, "--gpu-ms", 10, "--wait-ms", 30), False, id="it waits for something else"),
    ],
)
def test_a_quota_is_blamed_only_when_it_is_why_the_gpu_is_idle(tmp_path, step, blamed):
    state = install_driver(tmp_path / "driver")
    with cgroup_with_quota(0.1) as cgroup, Program(scenario_command("augmenting", *step), state) as program:
        (cgroup / "cgroup.procs").write_text(str(program.pid))
        with Trace(program.pid, max_overhead_pct=5.0, trust_nvml=True, stacks=False) as trace:
            trace.wait(lambda: sum(each.end_ns - each.start_ns for each in trace.all(Interval)) >= 2.5e9, "the trace")
    summary = trace.summary
    assert summary.host.cpu_limit_cores == 0.1
    assert summary.gpus[0].utilization_pct < 60
    assert ("cpu-throttled" in found(summary)) == blamed, summary.host
