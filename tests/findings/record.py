"""`make record-findings`: traces simulator scenarios with the real agent, and saves them for the tests here."""

import os
import shlex
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace

from kubectl_gpudebug.agent.cgroup import find_cgroup
from kubectl_gpudebug.commands.files.recording import recording_to
from kubectl_gpudebug.records.gpu import GpuSample, Xid
from kubectl_gpudebug.records.host import HostSample
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import Target, TraceEnd
from tests.bed import cgroups
from tests.demos import neutral
from tests.findings.recorded import path_of
from tests.findings.scenario import trace_scenario
from tests.gpusim.build import build
from tests.gpusim.node import inject_xid, install_driver, set_throttle
from tests.gpusim.workload import Program, Workload, scenario_command
from tests.probes.tracing import Trace
from tests.unit.traces import Source

DEFAULT_FLAGS = {"max_overhead_pct": 5.0, "trust_nvml": True}
# The tracer leaves "lo" out of a pod's traffic. In a private namespace, a renamed loopback stands for its link.
OWN_NETWORK = ("unshare", "--net", "sh", "-c", 'ip link set lo name eth0 && ip link set eth0 up && exec "$@"', "sh")


def plain(scenario, seconds=3.0, gpus=1, **request):
    def trace(directory):
        state = install_driver(directory / "driver", gpus=gpus)
        return trace_scenario(directory, *scenario.split(), seconds=seconds, state=state, **request)

    return trace


def wait_s(trace, seconds):
    trace.wait(lambda: sum(each.end_ns - each.start_ns for each in trace.all(Interval)) >= seconds * 1e9, "the trace")


def under_a_tenth_of_a_cpu(scenario, directory):
    own = find_cgroup("cpu")
    parent = own.directory if own.version == 1 else cgroups.delegating_ancestor(own.top, own.name.relative_to("/"))
    cgroup = parent / f"gpu-debug-test-{os.getpid()}"
    cgroup.mkdir()
    try:
        (cgroup / ("cpu.cfs_quota_us" if own.version == 1 else "cpu.max")).write_text("10000")
        with Program(scenario_command(*scenario.split()), install_driver(directory / "driver")) as program:
            (cgroup / "cgroup.procs").write_text(str(program.pid))
            with Trace(program.pid, **DEFAULT_FLAGS, stacks=False) as trace:
                wait_s(trace, 2.5)
    finally:
        cgroups.remove(cgroup)
    return trace.records


def pool_on_a_full_capped_gpu(directory):
    state = install_driver(directory / "driver")
    set_throttle(state, "power-cap")
    with Workload(state) as neighbour:
        neighbour.call("cuMemAlloc_v2", bytes=1 << 30)
        return trace_scenario(directory, "batch-inference", "pool", "--weights-share", 0.92, state=state, seconds=3)


def hot_failing_shared_gpu(directory):
    state = install_driver(directory / "driver", memory_bytes=160 << 30)
    set_throttle(state, "software-thermal")
    with (
        Program(scenario_command("training"), state),
        Program(scenario_command("training"), state) as job,
        Trace(job.pid, **DEFAULT_FLAGS) as trace,
    ):
        trace.wait(lambda: trace.all(GpuSample), "NVML")
        inject_xid(state, 48)
        trace.wait(lambda: trace.all(Xid), "the Xid")
        trace.wait(lambda: len(trace.all(GpuSample)) >= 12 and len(trace.all(Interval)) >= 6, "the trace")
    return trace.records


def unnamed_matmul_until_the_agent_is_killed(directory):
    command = scenario_command("matmul-notebook", "--unnamed")
    with Program(command, install_driver(directory / "driver")) as job, Trace(job.pid, trust_nvml=True) as trace:
        wait_s(trace, 3)
        os.kill(trace.channel.pid, signal.SIGKILL)
        trace.wait(lambda: trace.all(TraceEnd), "the end")
    return trace.records


def weights_copy(directory, *, to_disk):
    """The copy begins after 1.5 s."""
    arguments = ("--checkpoint", directory / "weights") if to_disk else ("--upload",)
    command = [*OWN_NETWORK, *scenario_command("weights-copy", *arguments)]
    with Program(command, install_driver(directory / "driver")) as program, Trace(program.pid) as trace:
        wait_s(trace, 1.5)
        os.kill(program.pid, signal.SIGUSR1)
        program.receive()
        trace.wait_intervals(3)
    return trace.records


def spinning_sync(directory):
    with patch.dict(os.environ, GPUSIM_SPIN="1"):
        return trace_scenario(directory, "pausing", "peer", seconds=9)


def asleep_beside_a_tenant(directory):
    state = install_driver(directory / "driver")
    with Program(scenario_command("training"), state):
        return trace_scenario(directory, "pausing", "sleep", seconds=3, state=state)


def stuck_beside_training(directory):
    state = install_driver(directory / "driver", gpus=2)
    stuck, working = shlex.join(scenario_command("pausing", "peer")), shlex.join(scenario_command("training"))
    script = f"{{ GPUSIM_GPUS=1 setpriv --pdeathsig KILL {stuck} & }} > >(read -r; touch {directory}/stuck)"
    script += f"; until [ -e {directory}/stuck ]; do sleep 0.1; done; GPUSIM_GPUS=0 exec {working}"
    with Program(["bash", "-c", script], state) as job, Trace(job.pid, **DEFAULT_FLAGS) as trace:
        trace.wait(lambda: trace.all(GpuSample), "NVML")
        trace.wait_intervals(18)
    return trace.records


SCENARIOS = {
    # test_collectives.py
    "rank-stuck": plain("data-parallel --processes 3 --late-rank 1", 3.5, gpus=3),
    "rank-late": plain("data-parallel --processes 3 --late-rank 2 --late-s 0.2", 3.5, gpus=3),
    "ranks-in-step": plain("data-parallel --processes 3", 3.5, gpus=3),
    # test_cpu_quota.py
    "quota-too-small": partial(under_a_tenth_of_a_cpu, "augmenting --cpu-ms 10 --gpu-ms 20"),
    "quota-not-the-cause": partial(under_a_tenth_of_a_cpu, "augmenting --cpu-ms 2 --gpu-ms 10 --wait-ms 30"),
    # test_device.py
    "churn-and-leak": plain("batch-inference malloc --keep-outputs", 4),
    "pool-on-a-full-capped-gpu": pool_on_a_full_capped_gpu,
    "cache-at-the-ceiling": plain("batch-inference cache --weights-share 0.98"),
    "out-of-bounds": plain("batch-inference pool --bad-index-at 20", 2.5),
    "hot-failing-shared-gpu": hot_failing_shared_gpu,
    # test_pace.py
    "slow-loader": plain("step-loop --load-ms 70 --source pageable"),
    "prefetching-loader": plain("step-loop --load-ms 70 --prefetch --source pageable --kernels 600 --kernel-us 500"),
    "small-kernels": plain("step-loop --kernels 1000 --kernel-us 15 --dispatch-us 30 --copy-mb 0"),
    "read-after-each-kernel": plain(
        "step-loop --kernels 1000 --kernel-us 30 --read-every 1 --dispatch-us 30 --copy-mb 0"
    ),
    "pageable-uploads": plain("step-loop --copy-mb 800 --source pageable"),
    "registered-uploads": plain("step-loop --copy-mb 800 --source registered"),
    "peer-copies": plain("step-loop --copy-mb 8000 --source peer"),
    "server-light-without-stacks": plain("llm-server light", stacks=False),
    # test_security.py
    "notebook": plain("matmul-notebook"),
    "miner": plain("miner"),
    "stripped-miner-beside-training": plain("miner --stripped --beside-training", 3.5),
    "unnamed-matmul-agent-killed": unnamed_matmul_until_the_agent_is_killed,
    "weights-to-disk": partial(weights_copy, to_disk=True),
    "weights-to-network": partial(weights_copy, to_disk=False),
    # test_standstills.py
    "spinning-sync": spinning_sync,
    **{f"paused-{action}": plain(f"pausing {action}") for action in ("loader", "checkpoint", "compile", "prompt")},
    **{f"server-{load}": plain(f"llm-server {load}") for load in ("quiet", "light", "busy")},
    "slow-loader-with-dashboard": plain("step-loop --load-ms 100 --listen"),
    "asleep-beside-a-tenant": asleep_beside_a_tenant,
    "stuck-beside-training": stuck_beside_training,
    # test_totals_alone.py. These make few calls, so it takes a far lower limit than the monitor's 1% to get windows.
    "windows-miner": plain("miner", 9, max_overhead_pct=0.006, stacks=False),
    "windows-training": plain("training", 9, max_overhead_pct=0.15, stacks=False),
    "windows-server": plain("llm-server", 9, max_overhead_pct=0.03, stacks=False),
    # test_unused_gpu.py
    "training": plain("training", 2.5),
}


def without_this_machine(record, paths):
    """Unlike a demo, it stays a local process, and keeps its ending and the traffic of a network of its own."""
    match record:
        case Target():
            return Target(pid=record.pid, image="simulator")
        case TraceEnd():
            return replace(neutral(record, None, paths), reason=record.reason)
        case HostSample(host_network=False):
            traffic = {name: getattr(record, name) for name in ("network_received_bytes", "network_sent_bytes")}
            return replace(neutral(record, None, paths), **traffic)
    return neutral(record, None, paths)


def record(name):
    # Writes to a tmpfs, which /tmp may be, do not count as a disk's.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        records = SCENARIOS[name](Path(directory))
    paths = {
        Path(directory) / "driver": "/usr/lib",
        directory: "/app",
        build() / "scenarios/sim": "/usr/lib/python3/site-packages/sim",
        build() / "scenarios": "/app",
        build(): "/usr",
        sys.executable: "python",
        Path(sys.executable).resolve(): "/usr/bin/python3",
        sys.base_prefix: "/usr",
    }
    with recording_to(path_of(name), overwrite=True) as recorded:
        list(recorded(Source([without_this_machine(each, paths) for each in records])))
    path_of(name).chmod(0o644)


def main():
    if unknown := [name for name in sys.argv[1:] if name not in SCENARIOS]:
        sys.exit(f"error: there is no scenario {unknown[0]}. The names are: {' '.join(SCENARIOS)}")
    for name in sys.argv[1:] or SCENARIOS:
        record(name)


if __name__ == "__main__":
    main()
