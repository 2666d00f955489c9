"""The guard in real cgroups, of whichever version this machine has."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from kubectl_gpudebug.agent.cgroup import find_cgroup
from tests.bed import cgroups
from tests.bed.host import ROOT, run
from tests.gpusim.workload import Workload
from tests.probes import tracing

MIB = 1 << 20
# Each runs the lines that it is sent, and answers each with one line.
INTERPRETER = """
import sys
held = []
def hold(mib): held.append(b"x" * (mib << 20))
for line in sys.stdin:
    try: print(eval(line), flush=True)
    except Exception as error: print(getattr(error, "reason", "error"), error, flush=True)
"""
AGENT = "from kubectl_gpudebug.agent.guard.budget import TraceRequest, engage\n" + INTERPRETER
ENGAGE = "(guard := engage(TraceRequest(inside_pod=True, force={}))) and 'engaged'"


class Pod:
    """A cgroup of 320 MiB and one core, with one below it for the workload and one for the debugger."""

    def __init__(self):
        name = f"gpu-debug-test-{secrets.token_hex(4)}"
        self.v2 = cgroups.is_v2()
        if self.v2:
            self.memory = self.cpu = cgroups.choose(name)[0]
            files = {"memory.max": 320 * MIB, "cpu.max": "100000 100000", "cgroup.subtree_control": "+memory +cpu"}
        else:
            self.memory, self.cpu = (find_cgroup(controller).directory / name for controller in ("memory", "cpu"))
            files = {"memory.limit_in_bytes": 320 * MIB, "cpu.cfs_quota_us": 100_000}
        self.groups = {self.memory, self.cpu}
        self.processes = []
        for group in self.groups:
            group.mkdir()
        for file, value in files.items():
            ((self.cpu if file.startswith("cpu") else self.memory) / file).write_text(str(value))

    def start(self, container, program, name):
        steps = []
        for index, group in enumerate(self.groups):
            (group / container).mkdir(exist_ok=True)
            steps.append(f"echo $$ > {group / container}/cgroup.procs")
            if not self.v2:  # as a runtime does on v1, show the container nothing but its own directory
                top = find_cgroup("memory" if group == self.memory else "cpu").top
                steps.insert(index, f"mount --bind {group / container} {top}")
                steps[-1] = f"echo $$ > {top}/cgroup.procs"
        script = " && ".join([*steps, 'exec "$@"'])
        command = ["unshare", "-m", "sh", "-c", script, "sh", sys.executable, "-c", program, name]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.processes.append(process)
        assert tell(process, "'ready'") == "ready"
        return process

    def workload(self, held_mib, container="workload"):
        process = self.start(container, INTERPRETER, "train")
        tell(process, f"hold({held_mib})")
        return process

    def agent(self):
        return self.start("debugger", AGENT, "gpu-debug")

    def debugger_limits(self):
        files = ("memory.max", "cpu.max") if self.v2 else ("memory.limit_in_bytes", "cpu.cfs_quota_us")
        return [
            (group / "debugger" / file).read_text().split()[0]
            for group, file in zip((self.memory, self.cpu), files, strict=True)
        ]

    def remove(self):
        for process in self.processes:
            process.kill()
            process.wait()
        for group in self.groups:
            cgroups.remove(group)


def tell(process, expression):
    process.stdin.write(expression + "\n")
    return process.stdout.readline().strip()


@pytest.fixture
def pod():
    pod = Pod()
    yield pod
    pod.remove()


@pytest.fixture
def folder_on_disk():
    """The temporary folder is often in memory, where a file has no page cache to reclaim."""
    places = (tempfile.gettempdir(), "/var/tmp", ROOT)
    on_disk = [place for place in places if run("stat", "-fc%T", place).stdout.strip() not in ("tmpfs", "ramfs")]
    assert on_disk, f"none of {places} is on a disk: point TMPDIR at one"
    with tempfile.TemporaryDirectory(dir=on_disk[0]) as folder:
        yield Path(folder)


def test_an_agent_that_outgrows_its_cap_dies_and_the_workload_lives(pod):
    workload, agent = pod.workload(100), pod.agent()
    # A Burstable workload's score is nearly as high as ours, and its size then makes it the victim of a pod's OOM.
    Path(f"/proc/{workload.pid}/oom_score_adj").write_text("999")
    assert tell(agent, ENGAGE.format(False)) == "engaged"
    assert int(pod.debugger_limits()[0]) < 200 * MIB
    tell(agent, "hold(300)")
    assert agent.wait() == -signal.SIGKILL
    assert tell(workload, "len(held)") == "1"


def test_a_nearly_full_pod_is_refused_and_force_costs_only_the_agent(pod):
    workload, agent = pod.workload(260), pod.agent()
    Path(f"/proc/{workload.pid}/oom_score_adj").write_text("999")
    refusal = tell(agent, ENGAGE.format(False))
    assert refusal.startswith("memory-headroom")
    assert "of its 320 MiB" in refusal
    assert tell(agent, ENGAGE.format(True)) == "engaged"
    tell(agent, "hold(100)")
    assert agent.wait() == -signal.SIGKILL
    assert tell(workload, "len(held)") == "1"


def test_shared_memory_that_grows_is_a_shortage(pod):
    workload, agent = pod.workload(20), pod.agent()
    tell(agent, ENGAGE.format(False))
    assert tell(agent, "guard.shortage()") == "None"
    tell(workload, "(os := __import__('os')).posix_fallocate(os.memfd_create('batch'), 0, 260 << 20)")
    assert "of its 320 MiB" in tell(agent, "guard.shortage()")


def test_a_pod_full_of_page_cache_is_traced(pod, folder_on_disk):
    with (folder_on_disk / "data").open("w") as data:
        os.truncate(data.fileno(), 400 * MIB)
    tell(pod.workload(20), f"sum(map(len, iter(lambda file=open('{data.name}', 'rb'): file.read(1 << 20), b'')))")
    assert int((pod.memory / ("memory.current" if pod.v2 else "memory.usage_in_bytes")).read_text()) > 250 * MIB
    assert tell(pod.agent(), ENGAGE.format(False)) == "engaged"


def test_the_cpu_cap_tightens_and_is_relaxed_for_the_next_agent(pod):
    agent = pod.agent()
    tell(agent, ENGAGE.format(False))
    assert pod.debugger_limits()[1] == "50000"
    tell(agent, "guard.settle()")
    assert pod.debugger_limits()[1] == "10000"
    tell(agent, "guard.release()")
    assert pod.debugger_limits()[1] == "50000"


def test_a_pod_that_uses_up_its_quota_is_refused_unless_the_limit_allows_the_agents_share(pod):
    quota = {"cpu.max": "20000 100000"} if pod.v2 else {"cpu.cfs_quota_us": "20000"}
    agent, workload = pod.agent(), pod.workload(0)
    for file, value in quota.items():
        (pod.cpu / file).write_text(value)
    workload.stdin.write("any(False for _ in iter(int, 1))\n")

    assert tell(agent, ENGAGE.format(False)).startswith("cpu-quota the pod is using up its CPU limit of 200m")
    assert tell(agent, ENGAGE.format("False, max_overhead_pct=40")) == "engaged"
    tell(agent, "[__import__('time').sleep(0.25) or guard.cpu_shortage() for _ in range(4)], guard.settle()")
    assert int(pod.debugger_limits()[1]) < 10_000  # half of the quota is the most that it ever takes
    assert 0.1 < float(tell(agent, "guard.cost_to_the_pod(0.05)")) <= 0.25


def test_detaching_starts_no_more_threads_than_the_pods_limit_leaves_room_for():
    name = f"gpu-debug-test-{secrets.token_hex(4)}"
    group = cgroups.choose(name)[0] if cgroups.is_v2() else find_cgroup("pids").directory / name
    group.mkdir()
    try:
        (group / "pids.max").write_text("36")
        agent = ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh", *tracing.AGENT]
        with Workload() as workload, tracing.Trace(workload.pid, agent, attach_method="perf") as trace:
            workload.call("cuLaunchKernel")
        assert (trace.summary.end.reason, (group / "pids.events").read_text().split()[:2]) == ("stopped", ["max", "0"])
    finally:
        cgroups.remove(group)


def test_a_reused_container_gets_its_memory_back(pod):
    workload, first = pod.workload(240), pod.agent()
    tell(first, ENGAGE.format(True))
    first.communicate()
    assert int(pod.debugger_limits()[0]) < 80 * MIB
    tell(workload, "held.clear()")
    second = pod.agent()
    assert tell(second, ENGAGE.format(False)) == "engaged"
    assert tell(second, "hold(100)") == "None"


def test_a_cgroup_shared_with_the_workload_is_left_alone(pod):
    pod.workload(1, container="debugger")
    agent = pod.agent()
    before = pod.debugger_limits()
    assert "which is not ours" in tell(agent, ENGAGE.format(False))
    assert tell(agent, ENGAGE.format(True)) == "engaged"
    assert pod.debugger_limits() == before
