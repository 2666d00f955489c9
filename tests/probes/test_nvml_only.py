"""The agent with `nvml_only`, as `top POD --inject` runs it."""

from kubectl_gpudebug.analysis.fleet.injected import Injected
from kubectl_gpudebug.analysis.fleet.snapshot import Fleet, GpuPod
from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.host import HostSample
from kubectl_gpudebug.records.stacks import StackSamples
from kubectl_gpudebug.records.trace import Process, Target
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, scenario_command
from tests.probes.tracing import Trace


def test_nvml_alone_names_the_process_on_the_gpu_and_traces_nothing(tmp_path):
    state = install_driver(tmp_path / "driver")
    with Program(scenario_command("training"), state) as program, Trace(program.pid, nvml_only=True) as trace:
        trace.wait(lambda: trace.all(Process), "the process")
        trace.wait_intervals()
    assert not trace.all(EventBatch | HostSample | StackSamples)

    injected = Injected()
    for record in (Target(uid="ours"), *trace.records[1:]):
        injected.add(record, now_s=10)
        if injected.settled:
            break
    ours, successor = injected.added_to(Fleet((GpuPod("ml", "a", uid="ours"), GpuPod("ml", "a", uid="new"))), 12).pods
    (process,) = ours.processes
    assert process.pid == program.pid
    assert "training" in process.command
    assert process.memory_used_bytes.value >= 42 << 30
    assert (ours.figures.power_w.source, ours.figures.power_w.age_s) == ("nvml", 2)
    assert not injected.has_probes
    assert not successor.gpus
