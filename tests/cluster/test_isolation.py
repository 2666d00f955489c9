"""Only the chosen container is traced, whatever else the agent can see."""

import signal

import pytest

from tests.bed.pods import container
from tests.cluster.attaching import (
    ON_CUE,
    counts,
    cue,
    finish,
    has_breakpoints,
    simulator_counts,
    start_cued_pod,
    tracing,
)


def assert_traced_alone(pod, bystanders, *arguments):
    """Without breakpoints in its memory, a process runs the same instructions as if we were not there."""
    for other, name in bystanders:
        other.wait_for_log("ready", name)
    with tracing(pod, "-c", "main", *arguments) as client:
        for other, name in bystanders:
            assert cue(other, name)
            assert not has_breakpoints(other.pids(name)[0])
        assert has_breakpoints(pod.pids()[0])
        truth = cue(pod)
        summary, _ = finish(client, signal.SIGINT)
    assert counts(summary) == simulator_counts(truth)
    assert len(summary["processes"]) == 1
    return summary


def driver_file(pod):
    with open(f"/proc/{pod.pids()[0]}/maps") as maps:
        return next(line.split()[3:5] for line in maps if "/libcuda.so" in line)


@pytest.mark.parametrize("method", ["auto", "perf"])
def test_a_pod_that_maps_the_same_driver_is_neither_counted_nor_probed(namespace, method):
    pod, neighbour = start_cued_pod(namespace), start_cued_pod(namespace, "neighbour")
    assert driver_file(pod) == driver_file(neighbour)
    assert_traced_alone(pod, [(neighbour, "main")], "--attach-method", method)


def test_a_sibling_in_a_shared_process_namespace_is_left_alone(namespace):
    pod = start_cued_pod(namespace, sidecars=[container("sibling", ON_CUE)], spec={"shareProcessNamespace": True})
    assert_traced_alone(pod, [(pod, "sibling")])


def test_the_rest_of_the_node_is_left_alone_under_host_pid(namespace):
    pod = start_cued_pod(namespace, sidecars=[container("sibling", ON_CUE)], spec={"hostPID": True})
    assert_traced_alone(pod, [(pod, "sibling"), (start_cued_pod(namespace, "neighbour"), "main")])


def test_a_non_root_pod_under_the_default_seccomp_profile_is_traced(namespace):
    pod = start_cued_pod(
        namespace,
        spec={
            "securityContext": {"runAsUser": 1000, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        },
        securityContext={
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    )
    assert "Seccomp:\t2" in pod.exec("cat", "/proc/1/status").stdout
    assert_traced_alone(pod, [])
    assert "running" in pod.status()["state"]
