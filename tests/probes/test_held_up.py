"""Reports, the duration and the guard go on while discovery or attaching is held up, and that time is not covered."""

import subprocess
import sys
import textwrap

from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import TraceEnd
from tests.gpusim.workload import Workload
from tests.probes.tracing import Trace, agent_after


def agent_held_up_in(module, function, gate):
    """That function does not return for as long as the file `gate` exists."""
    return agent_after(f"""
        import os, time
        import kubectl_gpudebug.agent.{module} as module
        real = module.{function}
        def held_up(*arguments, **options):
            while os.path.exists({str(gate)!r}):
                time.sleep(0.01)
            return real(*arguments, **options)
        module.{function} = held_up
    """)


def test_reports_go_on_while_a_late_library_waits_for_its_probes_and_that_time_is_not_covered(tmp_path):
    gate = tmp_path / "gate"
    agent = agent_held_up_in("probes.links", "Links._attach", gate)
    with Workload() as workload, Trace(workload.pid, agent) as trace:
        trace.wait_intervals(1)
        gate.touch()
        workload.load("nccl")
        workload.call("ncclAllReduce", 5)
        trace.wait(lambda: not trace.all(Interval)[-1].processes[0].traced_ns, "an interval with no traced time")
        gate.unlink()
        trace.wait_traced(workload.pid)
        workload.call("ncclAllReduce", 2)

    assert trace.calls["ncclAllReduce"] == 2
    assert trace.summary.tracer.coverage_pct < 90
    assert trace.blind_spot("first using a CUDA library")


def test_the_time_from_loading_a_library_to_finding_it_is_not_covered(tmp_path):
    gate = tmp_path / "gate"
    with Workload() as workload, Trace(workload.pid, agent_held_up_in("survey.surveyor", "read_status", gate)) as trace:
        gate.touch()
        trace.wait_intervals(1)
        workload.load("nccl")
        trace.wait_intervals(3)
        gate.unlink()
        trace.wait(lambda: trace.blind_spot("first using a CUDA library"), "the library to be found")

    untraced_ns = sum(each.present_ns - each.traced_ns for one in trace.all(Interval) for each in one.processes)
    assert untraced_ns > 1e9


def test_the_duration_holds_while_discovery_is_stuck(tmp_path):
    gate = tmp_path / "gate"
    agent = agent_held_up_in("survey.surveyor", "read_status", gate)
    with Workload() as workload, Trace(workload.pid, agent, duration_s=1.5) as trace:
        gate.touch()
        workload.call("cuLaunchKernel", 3)
        trace.wait(lambda: trace.all(TraceEnd), "the end")

    assert (trace.summary.end.reason, trace.calls) == ("duration", {"cuLaunchKernel": 3})


def test_the_guard_ends_an_agent_whose_loop_is_stuck():
    program = """
        import time
        from kubectl_gpudebug.agent.guard import budget, watchdog
        guard, watchdog._GRACE_S = budget.Guard(), 0.1
        guard.watches, guard.shortage = True, lambda: "the pod is full"
        watchdog.Watchdog(guard, lambda record: print(record.reason, record.detail, flush=True))
        time.sleep(60)
    """
    agent = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True)

    assert (agent.returncode, agent.stdout) == (1, "memory-headroom the pod is full\n")
