import json
import os
import re
import signal

import pytest
import yaml

from tests.bed.gpus import REAL_DRIVERS
from tests.bed.host import wait_for
from tests.bed.images import DEBUG_IMAGE
from tests.bed.pods import SLEEP, container, pod_manifest
from tests.bed.settings import NODE_NAME
from tests.cluster.attaching import (
    STEPS,
    UPLOAD_BYTES,
    await_line,
    await_no_breakpoints,
    counts,
    cue,
    debug_containers,
    finish,
    simulator_counts,
    start_cued_pod,
    started,
    tracing,
)

REAL_CALLS = """
import ctypes, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
driver, wide = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64
print("ready", flush=True)
signal.sigwait([signal.SIGUSR1])
code = driver.cuLaunchKernel(wide(0x1000), 70000, 5, 3, 64, 4, 2, 0, wide(0xABC0), None, None)
driver.cuMemcpyHtoDAsync_v2(wide(0x2000), wide(0x3000), wide(5_000_000_000), wide(0xDEF0))
name = ctypes.c_char_p()
driver.cuGetErrorName(code, ctypes.byref(name))
print('done {"error": {"code": %d, "name": "%s"}}' % (code, name.value.decode()), flush=True)
signal.pause()
"""


def test_counts_and_bytes_equal_the_simulators_own(namespace):
    pod = start_cued_pod(namespace, sidecars=[container("logs", SLEEP, gpus=0)])
    with tracing(pod) as client:
        truth = cue(pod)
        summary, said = finish(client, signal.SIGINT)

    assert truth["cuMemcpyHtoDAsync_v2"]["bytes"] == STEPS * UPLOAD_BYTES
    assert counts(summary) == simulator_counts(truth)
    assert {copy["direction"]: copy["bytes"] for copy in summary["copies"]} == {
        "HtoD": truth["cuMemcpyHtoDAsync_v2"]["bytes"],
        "DtoH": truth["cuMemcpyDtoHAsync_v2"]["bytes"],
    }
    assert [kernel["count"] for kernel in summary["kernels"]] == [truth["cuLaunchKernel"]["count"]]
    target = summary["target"]
    assert (target["namespace"], target["container"], target["node"]) == (namespace.name, "main", NODE_NAME)
    assert f'"{debug_containers(pod)[0]}" exits by itself' in said


def test_gpu_stats_arrive_for_the_pods_own_gpu(namespace):
    pod = namespace.start_pod()
    pod.wait_for_log("ready")
    with tracing(pod, output="ndjson") as client:
        for line in map(json.loads, client.stdout):
            if line["type"] == "gpu_sample" and line["utilization_pct"]:
                break
            assert not (line["type"] == "blind_spot" and "NVML" in line["text"]), line
        client.terminate()
        summary = json.loads(client.stdout.readlines()[-1])
        assert client.wait() == 0

    (gpu,) = summary["gpus"]
    assert gpu["memory_used_bytes"] >= 42 << 30
    assert gpu["power_w"] > 0
    assert gpu["temperature_c"] > 0


@pytest.mark.parametrize("driver", REAL_DRIVERS)
def test_nvidias_own_driver_is_traced_with_arguments_and_error_name(namespace, driver):
    pod = namespace.start_pod(command=["python3", "-c", REAL_CALLS], driver=driver)
    pod.wait_for_log("ready")
    with tracing(pod, output="ndjson") as client:
        error = cue(pod)["error"]
        client.send_signal(signal.SIGINT)
        lines = [json.loads(line) for line in client.stdout]
        assert client.wait() == 0

    launch, copy = (line for line in lines if line["type"] == "call")
    assert (launch["api"], launch["stream"], launch["code"]) == ("cuLaunchKernel", "0xabc0", error["code"])
    assert (launch["grid"], launch["block"]) == ([70000, 5, 3], [64, 4, 2])
    assert (copy["direction"], copy["bytes"], copy["stream"]) == ("HtoD", 5_000_000_000, "0xdef0")
    summary = lines[-1]
    assert {(each["api"], each["name"]) for each in summary["errors"]} == {
        ("cuLaunchKernel", error["name"]),
        ("cuMemcpyHtoDAsync", error["name"]),
    }
    assert [(each["bytes"], each["failed_bytes"]) for each in summary["copies"]] == [(0, 5_000_000_000)]


def test_a_workload_resolves_to_one_of_its_pods_which_is_named(namespace):
    kinds = {"deploy": "Deployment", "sts": "StatefulSet", "ds": "DaemonSet", "job": "Job"}
    for short, kind in kinds.items():
        manifest = pod_manifest(command=SLEEP, spec={"restartPolicy": "Never" if kind == "Job" else "Always"})
        spec = {"template": {"metadata": {"labels": {"app": short}}, "spec": manifest["spec"]}}
        if kind != "Job":
            spec["selector"] = {"matchExpressions": [{"key": "app", "operator": "In", "values": [short]}]}
        group = "batch/v1" if kind == "Job" else "apps/v1"
        namespace.apply({"apiVersion": group, "kind": kind, "metadata": {"name": short}, "spec": spec})

    def running():
        pods = namespace.get("pods", "--field-selector=status.phase=Running")["items"]
        return len(pods) == len(kinds) and {pod["metadata"]["labels"]["app"]: pod["metadata"]["name"] for pod in pods}

    for short, name in wait_for(running, "the workloads' pods", interval_s=0.5).items():
        assert f'Chose pod "{name}"' in namespace.plugin("attach", f"{short}/{short}", "--dry-run", check=True).stderr


def test_a_dry_run_prints_the_container_and_adds_nothing(namespace):
    pod = namespace.start_pod(command=SLEEP)
    printed = yaml.safe_load(namespace.plugin("attach", pod.name, "--dry-run", check=True).stdout)
    assert (printed["image"], printed["targetContainerName"]) == (DEBUG_IMAGE, "main")
    assert printed["securityContext"] == {"privileged": True, "runAsUser": 0, "runAsGroup": 0, "runAsNonRoot": False}
    assert debug_containers(pod) == []


def test_a_second_attach_reuses_the_waiting_container(namespace):
    pod = namespace.start_pod()
    pod.wait_for_log("ready")
    first = namespace.cluster.kubectl("gpu-debug", "attach", pod.name, "-n", namespace.name, "--duration", "1s")
    flags = ("--duration", "1s", "-o", "json", "--fail-on", "critical", "-v=6")
    second = namespace.plugin("attach", pod.name, *flags, check=True)
    (name,) = debug_containers(pod)
    assert "cuLaunchKernel" in first.stdout
    assert f'Reusing debug container "{name}"' in second.stderr
    assert counts(json.loads(second.stdout))["cuLaunchKernel"] > 0
    assert pod.logs(name) == ""
    for pattern in (
        'context "test-bed"',
        rf"/pods/{pod.name} 200 in \d+ ms",
        "check_exec passes",
        "/exec.* 101 in",
        "the agent is release",
        f"agent {pod.name}: guard: own memory capped",
        f"agent {pod.name}: process 1: probes attached",
        r"the trace ended \(duration\)",
    ):
        assert re.search(pattern, second.stderr), second.stderr
        assert not re.search(pattern, first.stderr)


def test_a_container_that_exits_just_as_it_is_reused_is_replaced(namespace):
    pod = start_cued_pod(namespace)
    namespace.plugin("attach", pod.name, "--duration", "0.1", check=True)
    waiter = pod.pids(debug_containers(pod)[0])[0]
    os.kill(waiter, signal.SIGSTOP)  # so that it starts no agent before it ends

    with started(pod, "--duration", "0.1", "-o", "json") as client:
        await_line(client, "Reusing")
        os.kill(waiter, signal.SIGTERM)
        os.kill(waiter, signal.SIGCONT)
        summary, _ = finish(client)
    assert summary["end"]["reason"] == "duration"
    assert len(debug_containers(pod)) == 2


def test_a_reader_that_goes_away_ends_the_trace_quietly(namespace):
    pod = start_cued_pod(namespace)
    with tracing(pod, output="ndjson") as client:
        client.stdout.close()
        assert (client.stderr.read(), client.wait()) == ("", 1)
    await_no_breakpoints(pod.pids()[0])
