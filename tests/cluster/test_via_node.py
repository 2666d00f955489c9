"""--via node: the same trace from a pod of its own, which leaves nothing behind."""

import json
import os
import shlex
import signal

import pytest

from tests.bed.host import wait_for
from tests.bed.pods import Namespace
from tests.cluster.attaching import (
    await_line,
    await_no_breakpoints,
    counts,
    cue,
    debug_containers,
    finish,
    make_exit,
    simulator_counts,
    start_cued_pod,
    tracing,
)
from tests.cluster.terminal import on_a_terminal
from tests.cluster.test_nvml import given_uuids, shown_uuids
from tests.cluster.test_refusals import error_of, refusal, wait_until_refused

RESTRICTED = {
    "runAsUser": 1000,
    "runAsGroup": 0,
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
SLOW_THREAD = """
import sys, threading, time
sys.dont_write_bytecode = True
sys.path.insert(0, "/opt/gpusim/scenarios")
from sim.gpu import Gpu

def load():
    time.sleep(0.1)

def train():
    launch = Gpu().kernel("step", 5000)
    print("ready", threading.get_native_id(), flush=True)
    while True:
        load()
        launch()

threading.Thread(target=train).start()
threading.Event().wait()
"""


@pytest.fixture
def agents(namespace):
    agents = Namespace(namespace.cluster, f"{namespace.name}-agents")
    agents.create()
    yield agents
    agents.delete()


def leftovers(namespace, *selector):
    return namespace.get("jobs,pods", *(selector or ("-l", "app.kubernetes.io/name=gpu-debug-agent")))["items"]


def await_gone(namespace, *selector):
    wait_for(lambda: not leftovers(namespace, *selector), "the agent's job and pod to go", 120, interval_s=1)


def offered(next_step):
    """The arguments of the command that a refusal ends in."""
    *_, offer, command = next_step.splitlines()
    assert offer.startswith("You may trace it from"), next_step
    assert command.startswith("  kubectl gpu-debug ")
    return shlex.split(command)[2:]


def test_a_pod_in_a_restricted_namespace_is_traced_by_the_offered_command_and_is_unchanged(namespace, cluster):
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    pod = start_cued_pod(namespace, securityContext=RESTRICTED, limits={"cpu": "1500m"}, requests={"cpu": "10m"})
    before = pod.get()["spec"]
    wait_until_refused(pod)
    cause, next_step = error_of(namespace.plugin("attach", pod.name, "-o", "json"))
    assert 'enforces Pod Security "restricted"' in cause
    command = offered(next_step)
    assert command[:-1] == [
        "attach",
        pod.name,
        "-o",
        "json",
        "-n",
        namespace.name,
        "--via",
        "node",
        "--agent-namespace",
    ]
    assert offered(error_of(namespace.plugin("attach", pod.name, "-o", "json", "--via=node"))[1]) == command

    with cluster.start_plugin(*command, "-v") as client:
        try:
            job = next(line for line in client.stderr if line.startswith("Created")).split('"')[1]
            await_line(client, "Tracing")
            assert len(pod.pids()) == 1
            made = cue(pod)
            make_exit(pod)
            summary, said = finish(client)
        finally:
            client.kill()

    assert counts(summary) == simulator_counts(made)
    assert [process["pid"] for process in summary["processes"]] == [1]
    assert (summary["host"]["cpu_limit_cores"], summary["host"]["host_network"]) == (1.5, False)
    assert summary["target"]["via"] == "node"
    assert "because the target exited" in said
    assert f"agent {pod.name}: process 1 is gone" in said
    assert pod.get()["spec"] == before
    await_gone(Namespace(cluster, command[-1]), "-l", f"app.kubernetes.io/instance={job}")


def test_top_reads_and_attaches_from_the_node_where_the_pod_is_refused(namespace):
    pod = namespace.start_pod(limits={"memory": "64Mi"})
    pod.wait_for_log("ready")

    command = offered(error_of(namespace.plugin("top", pod.name, "--inject", "-o", "json"))[1])
    (shown,) = json.loads(namespace.cluster.plugin(*command, check=True).stdout)["pods"]
    assert {gpu["uuid"] for gpu in shown["gpus"]} == given_uuids(pod)
    assert [process["pid"] for process in shown["processes"]] == [1]

    with on_a_terminal(namespace, "top", "--via", "node") as terminal:
        terminal.sees("trainer")
        terminal.type("\r")
        terminal.sees("privileged pod on the same node")
        terminal.type("y")
        terminal.sees("TRACING")
        terminal.type("q")
        terminal.sees("Press Enter to return to top")
    assert not debug_containers(pod)
    await_gone(namespace)


def test_a_pod_with_no_memory_to_spare_is_told_from_its_neighbour_by_gpu_kernels_and_stacks(namespace):
    command = ("sh", "-c", 'printf %s "$0" > /tmp/train.py && exec python3 /tmp/train.py', SLOW_THREAD)
    pod = namespace.start_pod(command=command, limits={"memory": "64Mi"}, securityContext=RESTRICTED)
    neighbour = namespace.start_pod("neighbour")
    tid = int(pod.wait_for_log("ready").split()[-1])
    neighbour.wait_for_log("ready")
    before = pod.get()["spec"]
    cause, next_step = refusal(pod)
    assert "limited to 64 MiB" in cause
    assert offered(next_step)[-2:] == ["--agent-namespace", namespace.name]

    flags = ("--via", "node", "--duration", "5s", "-o", "json")
    compared = json.loads(namespace.plugin("compare", pod.name, neighbour.name, *flags, check=True).stdout)
    summary, other = compared["a"]["summary"], compared["b"]["summary"]
    assert any(kernel["named"] for kernel in other["kernels"])
    assert shown_uuids(other) == given_uuids(neighbour)
    [process] = summary["processes"]
    assert [thread["tid"] for thread in process["pace"]["threads"]] == [tid]
    assert process["python"]["stalls"][0]["frame"] == {"file": "/tmp/train.py", "line": 8, "function": "load"}
    stalls = process["stall_causes"][0]
    assert (stalls["state"], stalls["sites"][0]["source"]) == ("sleep", "time.sleep(0.1)")
    assert shown_uuids(summary) == given_uuids(pod) == set(process["gpu_uuids"])
    assert (pod.get()["spec"], pod.status()["restartCount"], pod.status()["ready"]) == (before, 0, True)
    await_gone(namespace)


def test_nothing_is_left_by_a_killed_client_a_dry_run_a_failed_start_or_a_signal(namespace, agents):
    pod = start_cued_pod(namespace)
    with tracing(pod, "--via", "node", "--agent-namespace", agents.name) as client:
        job, agent = leftovers(agents)
        assert "activeDeadlineSeconds" not in job["spec"], "it would cut off a long trace"
        assert "volumes" not in agent["spec"], "such as a token"
        os.kill(client.pid, signal.SIGKILL)
    await_no_breakpoints(pod.pids()[0])

    # The rest runs while that job times out.
    flags = ("--via", "node", "--agent-pull-secret", "registry", "--image", "localhost/absent:dev")
    job = json.loads(namespace.plugin("attach", pod.name, *flags, "--dry-run", "-o", "json", check=True).stdout)
    assert job["spec"]["template"]["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    assert job["spec"]["activeDeadlineSeconds"], "a killed client would leave it pulling for ever"
    assert not leftovers(namespace)

    cause, next_step = refusal(pod, *flags)
    assert 'cannot start image "localhost/absent:dev"' in cause
    assert "--agent-pull-secret" in next_step
    for verb, interrupt in (("attach", signal.SIGINT), ("attach", signal.SIGTERM), ("explain", signal.SIGTERM)):
        with namespace.cluster.start_plugin(verb, pod.name, "-n", namespace.name, "--via=node", "-ojson") as client:
            await_line(client, "Created")
            client.send_signal(interrupt)
            assert "Deleted job" in client.communicate(timeout=60)[1]
    assert not namespace.get("jobs")["items"]
    await_gone(namespace)
    await_gone(agents)
