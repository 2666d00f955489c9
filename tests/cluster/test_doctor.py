"""`doctor` against the real cluster."""

import http.client
import json
import shlex

from kubectl_gpudebug.cluster.attach.targets import parse_reference
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags
from kubectl_gpudebug.cluster.doctor.run_checks import Question, examine
from tests.bed.host import wait_for
from tests.bed.images import DEBUG_IMAGE
from tests.bed.pods import SLEEP, pod_manifest
from tests.dcgm_exporter import Device, scrape, start_exporter


def doctor(namespace, *arguments, **options):
    done = namespace.plugin("doctor", *arguments, "-o", "json", **options)
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0 if report["ok"] else 1, "")
    assert all(check["fix"] for check in report["checks"] if check["status"] in ("fail", "warn"))
    return {check["id"]: check for check in report["checks"]}, report["next_command"]


def having(status, checks):
    return {id for id, check in checks.items() if check["status"] == status}


def test_a_sound_pod_passes_and_nothing_is_written(cluster, namespace, monkeypatch):
    pod = namespace.start_pod(command=SLEEP, limits={"memory": "1Gi"}, wait=False)
    start_exporter(namespace, scrape([Device(0, "trainer", namespace.name)]))
    pod.wait_until(lambda now: now["status"]["phase"] == "Running", "it to run")

    def stored():
        items = namespace.get("pods,jobs")["items"]
        return {(item["kind"], item["metadata"]["name"]): item["spec"] for item in items}

    before = stored()
    checks, next_command = doctor(namespace, "trainer")
    # Whether the node lists the image, and what other tests' exporters do, is not up to this test.
    assert checks.keys() - having("pass", checks) <= {"image-pull", "metrics"}
    assert "dcgm-exporter is on 1 node" in checks["metrics"]["detail"]
    assert "1,024 MiB" in checks["memory-limit"]["detail"]
    assert next_command == f"kubectl gpu-debug explain trainer -n {namespace.name}"

    sent, put = [], http.client.HTTPConnection.putrequest
    monkeypatch.setattr(
        http.client.HTTPConnection, "putrequest", lambda self, *a, **k: (sent.append(a), put(self, *a, **k))
    )
    flags = ClusterFlags(namespace.name, kubeconfig=cluster.kubeconfig)
    for target in (None, parse_reference("trainer")):
        examine(Question(flags, target, None, DEBUG_IMAGE))
    writes = [(method, url) for method, url in sent if method != "GET" and not url.endswith("accessreviews")]
    assert {method for method, _ in writes} == {"POST", "PATCH", "DELETE"}
    assert [url for _, url in writes if not url.endswith("dryRun=All")] == []
    assert stored() == before


def test_each_obstacle_is_told_and_the_next_command_goes_round_them(namespace):
    namespace.start_pod(command=SLEEP, gpus=0, limits={"memory": "64Mi"})
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=baseline")
    wait_for(lambda: "admission" in having("fail", doctor(namespace)[0]), "the label to apply")

    checks, next_command = doctor(namespace, "trainer")
    assert having("fail", checks) == {"admission", "memory-limit"}
    assert checks["gpu"]["status"] == "warn"
    assert "--via node --agent-namespace" in next_command
    assert namespace.cluster.plugin(*shlex.split(next_command)[2:], "--dry-run").returncode == 0
    elsewhere = json.loads(namespace.cluster.plugin("doctor", "-n", "no-such", "-o", "json").stdout)
    assert [check["id"] for check in elsewhere["checks"] if check["status"] == "fail"] == ["namespace"]
    assert having("fail", doctor(namespace, "trainer", "--via", "node")[0]) == {"via-node"}

    checks, next_command = doctor(namespace, "trainer", "--as", "stranger", env={"GPU_DEBUG_IMAGE": None})
    assert having("fail", checks) == {"pod", "rights", "image"}
    assert having("pass", checks) == {"cluster"}
    assert f"doctor --rbac --for attach -n {namespace.name}" in checks["rights"]["fix"]
    assert next_command.startswith("kubectl gpu-debug image build")


def test_a_sandbox_under_any_name_and_a_pod_that_waits_are_both_told(cluster, namespace):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": namespace.name}}
    try:
        spec = {"runtimeClassName": namespace.name}
        namespace.apply(runtime | {"handler": "runsc"}, pod_manifest(command=SLEEP, gpus=999, spec=spec))
        checks, next_command = doctor(namespace, "trainer", "--image", "registry.example/gpu-debug:1")
    finally:
        cluster.kubectl("delete", "runtimeclass", namespace.name)

    assert having("fail", checks) == {"pod", "runtime"}
    assert having("unknown", checks) >= {"kernel", "architecture", "image-pull"}
    assert "pull secrets (it has none)" in checks["image-pull"]["fix"]
    assert next_command.endswith(f"doctor trainer -n {namespace.name} --image registry.example/gpu-debug:1")


def test_a_virtual_machine_a_mig_slice_and_a_claim_are_each_told(cluster, namespace):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": namespace.name}}
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}
    claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "gpus"}}
    claims = {"resourceClaims": [{"name": "gpus", "resourceClaimName": "gpus"}]}
    sliced = {"limits": {"nvidia.com/mig-1g.5gb": 1}, "spec": {"runtimeClassName": namespace.name}}
    try:
        namespace.apply(
            runtime | {"handler": "kata-qemu"},
            claim | {"spec": {"devices": {"requests": [request]}}},
            pod_manifest("sliced", SLEEP, gpus=0, **sliced),
            pod_manifest("claims", SLEEP, gpus=0, spec=claims, resources={"claims": [{"name": "gpus"}]}),
        )
        from_pod, from_node = (doctor(namespace, "sliced", "--via", via)[0] for via in ("pod", "node"))
    finally:
        cluster.kubectl("delete", "runtimeclass", namespace.name)

    assert (from_pod["runtime"]["status"], from_node["runtime"]["status"]) == ("unknown", "fail")
    assert "is a virtual machine" in from_pod["runtime"]["detail"]
    assert from_pod["gpu"]["status"] == "warn"
    assert "no utilisation of a MIG slice" in from_pod["gpu"]["detail"]
    claimed = doctor(namespace, "claims")[0]["gpu"]
    assert (claimed["status"], claimed["detail"]) == ("pass", 'container "main" asks for 2 of gpu.nvidia.com')
