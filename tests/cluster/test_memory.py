"""The debugger spends the pod's memory, and must never get the workload killed."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

# Trains, and takes another 4 MiB every 50 ms until it holds as many MiB as /tmp/hold says.
HOLDER = """
import pathlib, runpy, sys, threading, time
wanted, held = pathlib.Path("/tmp/hold"), [b"x" * (int(sys.argv[1]) << 20)]
def grow():
    while True:
        time.sleep(0.05)
        if wanted.exists() and sum(map(len, held)) >> 20 < int(wanted.read_text() or 0):
            held.append(b"x" * (4 << 20))
threading.Thread(target=grow, daemon=True).start()
sys.argv = ["/opt/gpusim/scenarios/run.py", "training"]
sys.path.insert(0, "/opt/gpusim/scenarios")
runpy.run_path(sys.argv[0], run_name="__main__")
"""
# The CPU limit and the requests. A Guaranteed pod requests its limit, which must leave the node room for other tests.
QOS = {"Guaranteed": ("500m", {}), "Burstable": ("2", {"memory": "64Mi", "cpu": "10m"})}


def start_holder(namespace, held_mib, limit_mib, qos="Burstable"):
    cpu, requests = QOS[qos]
    limits = {"memory": f"{limit_mib}Mi", "cpu": cpu}
    pod = namespace.start_pod(command=("python3", "-c", HOLDER, held_mib), limits=limits, requests=requests)
    pod.wait_for_log("ready")
    assert pod.get()["status"]["qosClass"] == qos
    return pod


@pytest.mark.parametrize("qos", QOS)
def test_a_nearly_full_pod_is_refused_with_figures_and_survives_force(namespace, qos):
    pod = start_holder(namespace, 200, 256, qos)
    workload = pod.pids()

    refused = namespace.plugin("attach", pod.name, "--duration", "1s", "-o", "json")
    assert refused.returncode == 1
    figures = re.search(r"the pod uses (\d+) MiB of its 256 MiB", " ".join(refused.stderr.split()))
    assert figures, refused.stderr
    assert int(figures[1]) >= 200

    forced = namespace.plugin("attach", pod.name, "--duration", "1s", "-o", "json", "--force")
    # What is left does not hold the agent, so its own cap ends it.
    assert forced.returncode == 1
    assert "too little memory" not in forced.stderr
    assert pod.pids() == workload
    assert "running" in pod.status()["state"]


@pytest.mark.parametrize("qos", QOS)
def test_a_leap_in_the_workloads_memory_costs_the_agent_and_never_the_workload(namespace, qos):
    pod = start_holder(namespace, 0, 512, qos)
    workload = pod.pids()
    with namespace.start_plugin("attach", pod.name, "--duration", "90s", "-o", "json") as plugin:
        assert any(line.startswith("Tracing") for line in plugin.stderr)
        # A stopped agent cannot leave in time, however the two are scheduled.
        debugger = pod.get()["spec"]["ephemeralContainers"][0]["name"]
        agent = next(  # the oldest: a child looks the same until its exec
            pid for pid in pod.pids(debugger) if Path(f"/proc/{pid}/cmdline").read_bytes().endswith(b".agent\0")
        )
        os.kill(agent, signal.SIGSTOP)
        pod.exec("sh", "-c", "echo 465 > /tmp/hold")
        output, complaint = plugin.communicate()

    assert json.loads(output)["end"]["reason"] == "agent-failed"
    assert "137" in complaint
    assert pod.pids() == workload


def test_the_agent_leaves_when_the_workload_grows(namespace):
    pod = start_holder(namespace, 20, 384)
    workload = pod.pids()
    with namespace.start_plugin("attach", pod.name, "--duration", "90s", "-o", "json") as plugin:
        assert any(line.startswith("Tracing") for line in plugin.stderr)
        # Within the pod's limit, but not with the agent beside it.
        pod.exec("sh", "-c", "echo 310 > /tmp/hold")
        output, complaint = plugin.communicate()

    summary = json.loads(output)
    assert summary["end"]["reason"] == "memory-headroom"
    assert "of its 384 MiB" in " ".join(complaint.split())
    assert pod.pids() == workload
