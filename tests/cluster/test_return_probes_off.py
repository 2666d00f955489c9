"""The pod's annotation, under the client and under the monitor alone."""

from kubectl_gpudebug.pod_annotation import RETURN_PROBES
from tests.bed.pods import Pod, pod_manifest
from tests.cluster.attaching import ON_CUE
from tests.cluster.monitoring import installed_monitor


def start_annotated_pod(namespace, name, value):
    manifest = pod_manifest(name, ON_CUE, shared_gpu=True)
    manifest["metadata"]["annotations"] = {RETURN_PROBES: value}
    namespace.apply(manifest)
    return Pod(namespace, name)


def test_the_monitor_and_the_client_heed_the_annotation(namespace):
    shy = start_annotated_pod(namespace, "shy", "false")
    plain = start_annotated_pod(namespace, "plain", "true")
    with installed_monitor(namespace) as monitor:
        for pod in (shy, plain):
            log = monitor.wait_for_log(f"watching {namespace.name}/{pod.name}/main", "monitor")

    (decision,) = (line for line in log.splitlines() if "no return probes" in line)
    assert decision.endswith(f"{namespace.name}/shy/main, because it has the annotation {RETURN_PROBES}=false")

    namespace.kubectl("annotate", "pod", plain.name, "--overwrite", f"{RETURN_PROBES}=off")
    said = namespace.plugin("attach", plain.name, "--duration", "0.5", "-o", "json", "-v", check=True).stderr
    assert "warning: a pod gets no return probes" in said
    assert "return_probes=False" in said
