"""Installing and removing the monitor. Most of these select no node, so that no pod has to start."""

import json
import secrets

import pytest

from kubectl_gpudebug.monitor.manifest.settings import NAME, SELECTOR
from tests.bed.host import wait_for
from tests.bed.pods import Namespace
from tests.cluster.monitoring import ON_THE_NODE

NOWHERE = ("--node-selector", "test.gpu-debug/no-such-node")
POD_MONITORS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "podmonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"plural": "podmonitors", "kind": "PodMonitor"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


@pytest.fixture
def unmade(cluster):
    """A namespace that does not exist yet."""
    namespace = Namespace(cluster, f"monitor-{secrets.token_hex(3)}")
    yield namespace
    cluster.kubectl("delete", "namespace", namespace.name, "--ignore-not-found", "--wait=false")


def monitor(namespace, *arguments, **options):
    return namespace.plugin("monitor", *arguments, **options)


def parts(namespace):
    found = namespace.get("daemonsets,serviceaccounts,pods,controllerrevisions", "--selector", SELECTOR)
    return sorted(each["kind"] for each in found["items"])


def labels_of(namespace):
    """None once the namespace is gone or going."""
    found = namespace.cluster.kubectl("get", "namespace", namespace.name, "--ignore-not-found", "-o", "json").stdout
    metadata = json.loads(found)["metadata"] if found else None
    return metadata["labels"] if metadata and "deletionTimestamp" not in metadata else None


def forbid_privileged_pods(namespace):
    namespace.cluster.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=baseline")
    wait_for(lambda: monitor(namespace, "install", *NOWHERE, "--dry-run").returncode, "admission to see the label")


def refusal(done):
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    return done.stderr


def test_a_monitor_is_installed_once_found_anywhere_and_removed_without_a_trace(cluster, unmade):
    flags = (*ON_THE_NODE, "--only-namespace", unmade.name)

    assert "created (dry run)" in monitor(unmade, "install", *flags, "--dry-run", check=True).stdout
    assert labels_of(unmade) is None
    assert "ready on 1 node" in monitor(unmade, "install", *flags, check=True).stderr
    assert labels_of(unmade)["pod-security.kubernetes.io/enforce"] == "privileged"
    (pod,) = unmade.get("pods")["items"]
    again = monitor(unmade, "install", *flags, check=True).stdout
    assert again.splitlines() == [f"serviceaccount/{NAME} unchanged", f"daemonset/{NAME} unchanged"]

    everywhere = json.loads(cluster.plugin("monitor", "status", "-o", "json").stdout)
    (ours,) = (each for each in everywhere["monitors"] if each["namespace"] == unmade.name)
    assert (ours["healthy"], ours["desired"], ours["ready"]) == (True, 1, 1)
    assert [(each["name"], each["node"]) for each in ours["pods"]] == [(pod["metadata"]["name"], "node1")]
    assert "ready on 1 of 1 nodes" in monitor(unmade, "status", check=True).stdout

    assert f"namespace/{unmade.name} deleted (dry run)" in monitor(unmade, "uninstall", "--dry-run", check=True).stdout
    assert "DaemonSet" in parts(unmade)
    monitor(unmade, "uninstall", check=True)
    assert cluster.kubectl("get", "namespace", unmade.name, "--ignore-not-found").stdout == ""
    assert "no monitor is installed" in refusal(monitor(unmade, "status"))


def test_a_namespace_that_we_made_stays_while_it_holds_anything_else(unmade):
    installed = monitor(unmade, "install", *NOWHERE, check=True)
    assert "no node matches" in installed.stderr
    assert monitor(unmade, "status").returncode == 1
    unmade.kubectl("create", "secret", "generic", "precious")

    assert "it also holds secrets/precious." in monitor(unmade, "uninstall", check=True).stderr
    assert parts(unmade) == []
    assert labels_of(unmade)


def test_the_manifest_applies_and_leaves_an_existing_namespace_as_it_was(namespace):
    before = labels_of(namespace)
    flags = (*NOWHERE, "--otlp-endpoint", "http://127.0.0.1:4318", "--otel-secret", "otel", "--pull-secret", "pull")
    printed = monitor(namespace, "manifest", *flags, env={"KUBECONFIG": "/dev/null/none"}, check=True).stdout
    namespace.cluster.kubectl("apply", "--filename", "-", input=printed)

    assert f"daemonset/{NAME} unchanged" in monitor(namespace, "install", *flags, check=True).stdout
    monitor(namespace, "uninstall", check=True)
    assert parts(namespace) == []
    assert labels_of(namespace) == before


def test_a_refusal_leaves_nothing_half_made(namespace, unmade):
    forbid_privileged_pods(namespace)

    assert 'enforces Pod Security "baseline"' in refusal(monitor(namespace, "install", *NOWHERE))
    assert "monitor manifest" in refusal(monitor(namespace, "install", *NOWHERE, "--as", "nobody"))
    assert parts(namespace) == []
    late = refusal(monitor(unmade, "install", *NOWHERE, "--priority-class", "absent"))
    assert "no PriorityClass with name absent" in late
    assert "removed again" in late
    assert labels_of(unmade) is None


def test_status_explains_pods_that_admission_keeps_refusing(namespace):
    forbid_privileged_pods(namespace)
    printed = monitor(namespace, "manifest", *ON_THE_NODE, "--only-namespace", namespace.name, check=True).stdout
    namespace.kubectl("apply", "--filename", "-", input=printed)
    wait_for(
        lambda: "combined from similar" in namespace.kubectl("get", "events").stdout, "repeated refusals", interval_s=1
    )

    status = monitor(namespace, "status")

    assert status.returncode == 1
    assert "enforces Pod Security" in " ".join(status.stdout.split())
    assert "--node-selector" not in status.stdout


def test_objects_that_are_not_ours_are_neither_adopted_nor_removed(namespace):
    printed = json.loads(monitor(namespace, "manifest", *NOWHERE, "-o", "json", check=True).stdout)
    theirs = printed["items"][-1]
    theirs["metadata"]["labels"]["app.kubernetes.io/managed-by"] = "Helm"
    namespace.apply(theirs)

    assert "gpu-debug did not make it" in refusal(monitor(namespace, "install", *NOWHERE, "--max-overhead", "2"))
    assert "gpu-debug did not make it" in refusal(monitor(namespace, "uninstall"))
    assert namespace.get("daemonset", NAME)["metadata"]["generation"] == 1
    assert "ServiceAccount" not in parts(namespace)


def test_a_pod_that_cannot_start_is_explained(namespace):
    flags = (*ON_THE_NODE, "--only-namespace", namespace.name)
    try:
        unpulled = monitor(namespace, "install", *flags, "--image", "localhost/absent:1")
        status = monitor(namespace, "status")
        no_secret = monitor(namespace, "install", *flags, "--otel-secret", "absent")
    finally:
        monitor(namespace, "uninstall", check=True)

    assert (unpulled.returncode, status.returncode, no_secret.returncode) == (1, 1, 1)
    assert 'the monitor on node "node1" cannot start' in unpulled.stderr
    assert "--pull-secret" in unpulled.stderr
    assert "--pull-secret" in status.stdout
    assert 'secret "absent" not found' in no_secret.stderr
    assert parts(namespace) == []


@pytest.mark.usefixtures("pod_monitors_alone")
def test_a_pod_monitor_needs_its_resource_and_goes_when_it_is_no_longer_asked_for(cluster, namespace):
    flags = (*NOWHERE, "--no-wait", "--pod-monitor-label", "release=prometheus")
    assert "no PodMonitor resource" in refusal(monitor(namespace, "install", *flags))
    assert parts(namespace) == []

    try:
        namespace.apply(POD_MONITORS)
        wait_for(lambda: monitor(namespace, "install", *flags).returncode == 0, "PodMonitors to be served", 60)
        path = f"/apis/monitoring.coreos.com/v1/namespaces/{namespace.name}/podmonitors/{NAME}"
        made = json.loads(cluster.kubectl("get", "--raw", path).stdout)
        template = namespace.get("daemonset", NAME)["spec"]["template"]
        without = monitor(namespace, "install", *NOWHERE, "--no-wait", check=True)
        assert cluster.kubectl("get", "--raw", path, check=False).returncode == 1
    finally:
        cluster.kubectl("delete", "crd", POD_MONITORS["metadata"]["name"])

    assert made["metadata"]["labels"]["release"] == "prometheus"
    assert made["spec"]["selector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
    assert made["spec"]["podMetricsEndpoints"][0]["port"] == template["spec"]["containers"][0]["ports"][0]["name"]
    assert "annotations" not in template["metadata"]
    assert without.stdout.splitlines()[1:] == [f"daemonset/{NAME} configured", f"podmonitor/{NAME} deleted"]
