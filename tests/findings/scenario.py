"""Runs a simulator scenario under the real agent, and reads a diagnosis."""

from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.totals import Interval
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, scenario_command
from tests.probes.tracing import Trace


def trace_scenario(directory, name, *arguments, seconds=4.0, state=None, **request):
    """The records of `seconds` of a scenario, traced with default flags unless `request` says otherwise."""
    state = state or install_driver(directory / "driver")
    with (
        Program(scenario_command(name, *arguments), state) as program,
        Trace(program.pid, **{"max_overhead_pct": 5.0, "trust_nvml": True} | request) as trace,
    ):
        first_ns = trace.wait(lambda: trace.all(GpuSample), "NVML")[0].at_ns  # late, on a loaded machine
        trace.wait(
            lambda: sum(i.end_ns - i.start_ns for i in trace.all(Interval) if i.end_ns > first_ns) >= seconds * 1e9,
            "the trace",
        )
    return trace.records


def found(summary):
    return [finding.id for finding in summary.findings]


def warnings(summary):
    return [finding.id for finding in summary.findings if finding.severity != "info"]
