"""One job under two CPU limits: one that starves it, and one that it only just fits in."""

import contextlib

import pytest

from tests.bed.pods import SLEEP, container, scenario
from tests.cluster.attaching import finish, started

# A step takes 11 ms of CPU in 24 ms, which is 0.46 CPUs. The GPU idles enough that throttling could be blamed.
JOB = scenario("augmenting", "--cpu-ms", 11, "--gpu-ms", 20, "--wait-ms", 4)


@pytest.mark.alone
def test_a_cpu_limit_is_blamed_when_it_starves_the_gpu_and_not_when_only_the_tracer_exceeds_it(namespace):
    # The sidecar's share of the pod's quota lets the agent start quickly, and is not the job's to use.
    sidecar = container("sidecar", SLEEP, gpus=0, limits={"cpu": "2"}, requests={"cpu": "10m"})
    starved = namespace.start_pod(
        "starved", JOB, limits={"cpu": "100m"}, sidecars=[sidecar], spec={"hostNetwork": True}, wait=False
    )
    fitting = namespace.start_pod("fitting", JOB, limits={"cpu": "500m"}, wait=False)
    with contextlib.ExitStack() as stack:
        clients = []
        for pod in (fitting, starved):
            pod.wait_until_started()
            pod.wait_for_log("ready")
            clients.append(stack.enter_context(started(pod, "-o", "json", "--duration", "4s", "--force")))
        (near, _), (slow, _) = map(finish, clients)

    host = slow["host"]
    assert host["cpu_limit_cores"] == 0.1
    assert 0.05 < host["cpu_used_cores"] < 0.13, "the agent's and the sidecar's use are not the container's"
    assert min(host["throttled_pct"], host["throttled_before_pct"]) > 20
    assert (host["thread_count"], host["host_network"], host["shm_total_bytes"]) == (2, True, 64 << 20)
    assert slow["processes"][0]["host"]["origin"]["executable"].startswith("/usr/")
    findings = {finding["id"]: finding for finding in slow["findings"]}
    assert "cpu-throttled" in findings, (host, slow["time"], slow["blind_spots"])
    assert 'resources.limits.cpu of container "main" from 0.1 to ' in findings["cpu-throttled"]["fix"]
    assert "input-starved" not in findings

    assert (near["host"]["cpu_limit_cores"], near["host"]["host_network"]) == (0.5, False)
    assert near["host"]["throttled_pct"] is not None
    assert "cpu-throttled" not in [finding["id"] for finding in near["findings"]]
    assert (
        slow["tracer"]["quota_overhead_pct"]
        == 0
        < near["tracer"]["quota_overhead_pct"]
        <= near["tracer"]["overhead_pct"]
    )


def test_a_pod_that_uses_up_a_small_limit_is_refused_with_the_command_for_its_node(namespace):
    pod = namespace.start_pod("spinning", ("sh", "-c", "while :; do :; done"), limits={"cpu": "300m"}, shared_gpu=True)
    result = namespace.plugin("attach", pod.name, "--duration", "1s", "-o", "json")

    assert (result.returncode, result.stdout) == (1, "")
    assert "using up its CPU limit of 300m" in result.stderr
    assert "--via node --agent-namespace" in result.stderr
