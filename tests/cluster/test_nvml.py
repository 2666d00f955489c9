"""NVML through a real ephemeral container: whose GPUs are shown, and whose library is loaded."""

import json

from tests.bed.gpus import DRIVER_MOUNT
from tests.bed.pods import SLEEP
from tests.gpusim.node import gpu_uuids


def attach_until(pod, awaited, *flags, times=1):
    """The summary of a trace that ran until lines of the `awaited` type had said something about NVML."""
    with pod.namespace.start_plugin("attach", pod.name, "--duration", "60s", "-o", "ndjson", *flags) as plugin:
        lines = []
        for line in map(json.loads, plugin.stdout):
            lines = [*lines[-10:], line]
            if line["type"] == awaited and line.get("key", "nvml") == "nvml" and (times := times - 1) == 0:
                plugin.terminate()
        assert plugin.wait() == 0, plugin.stderr.read()
    return lines[-1]


def gpu_nodes(pod):
    return pod.exec("sh", "-c", "ls /dev/nvidia[0-9]*").stdout.split()


def given_uuids(pod):
    names = gpu_nodes(pod)
    return {gpu_uuids(pod.namespace.cluster.simulator_state)[int(name.removeprefix("/dev/nvidia"))] for name in names}


def shown_uuids(summary):
    return {gpu["uuid"] for gpu in summary["gpus"]}


def test_a_pod_is_shown_its_own_gpus_used_or_not(namespace):
    pod = namespace.start_pod(gpus=2, securityContext={"runAsUser": 65534, "runAsGroup": 0})
    pod.wait_for_log("ready")
    summary = attach_until(pod, "gpu_sample", times=2)
    assert len(given_uuids(pod)) == 2
    assert shown_uuids(summary) == given_uuids(pod)
    assert max(gpu["memory_used_bytes"] or 0 for gpu in summary["gpus"]) >= 42 << 30

    explained = namespace.plugin("explain", pod.name, "--duration", "8s", "-o", "json", check=True)
    assert "unused-gpu" in [finding["id"] for finding in json.loads(explained.stdout)["findings"]]


def test_a_privileged_pod_is_shown_only_the_gpu_that_it_uses(namespace):
    pod = namespace.start_pod(securityContext={"privileged": True})
    pod.wait_for_log("ready")
    assert len(gpu_nodes(pod)) > 1
    [gpu] = attach_until(pod, "gpu_sample")["gpus"]
    assert gpu["memory_used_bytes"] >= 42 << 30


def test_nvml_from_the_pods_own_volume_is_loaded_only_with_the_flag(namespace, cluster):
    driver = (cluster.state.drivers / "simulated/lib64").resolve()
    pod = namespace.start_pod(
        gpus=0,
        command=SLEEP,
        env={"NVIDIA_VISIBLE_DEVICES": (uuid := gpu_uuids(cluster.simulator_state)[3])},
        volumeMounts=[{"name": "driver", "mountPath": DRIVER_MOUNT, "readOnly": True}],
        spec={"volumes": [{"name": "driver", "hostPath": {"path": str(driver)}}]},
    )
    refused = attach_until(pod, "blind_spot")
    assert refused["gpus"] == []
    assert any("pod's own volumes" in spot and "--trust-nvml" in spot for spot in refused["blind_spots"])
    assert shown_uuids(attach_until(pod, "gpu_sample", "--trust-nvml")) == {uuid}


def test_without_nvml_the_trace_runs_and_says_why(namespace):
    summary = attach_until(namespace.start_pod(command=SLEEP, driver="595"), "blind_spot")
    assert summary["gpus"] == []
    assert any("has no libnvidia-ml.so.1" in spot for spot in summary["blind_spots"])
