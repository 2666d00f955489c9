"""The objects that make up the monitor. It never calls the API server, so none of them grants a right."""

from kubectl_gpudebug.monitor.manifest.pod import PORT_NAME, pod_template
from kubectl_gpudebug.monitor.manifest.settings import LABELS, NAME, NAME_LABEL, Manifest, Settings

API_VERSIONS = {
    "Namespace": "v1",
    "ServiceAccount": "v1",
    "DaemonSet": "apps/v1",
    "PodMonitor": "monitoring.coreos.com/v1",
}


def manifests(settings: Settings, *, with_namespace: bool) -> list[Manifest]:
    """In the order in which to create them."""
    selector = {"matchLabels": {NAME_LABEL: NAME}}
    daemon_set = {
        "selector": selector,
        "revisionHistoryLimit": 2,
        # No surge: two monitors on a node would double what the workloads pay.
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "25%"}},
        "template": pod_template(settings),
    }
    objects = [_namespace(settings.namespace)] if with_namespace else []
    # An account of its own lets a policy exempt the monitor alone.
    objects.append(_namespaced("ServiceAccount", settings, LABELS) | {"automountServiceAccountToken": False})
    objects.append(_namespaced("DaemonSet", settings, LABELS) | {"spec": daemon_set})
    if settings.pod_monitor:
        # Without honorLabels, `namespace`, `pod` and `container` would name the monitor instead of the workload.
        endpoint = {"port": PORT_NAME, "path": "/metrics", "interval": "15s", "honorLabels": True}
        spec = {"selector": selector, "jobLabel": NAME_LABEL, "podMetricsEndpoints": [endpoint]}
        objects.append(_namespaced("PodMonitor", settings, {**settings.pod_monitor_labels, **LABELS}) | {"spec": spec})
    return objects


def _namespace(name: str) -> Manifest:
    privileged = {f"pod-security.kubernetes.io/{mode}": "privileged" for mode in ("enforce", "warn", "audit")}
    metadata = {"name": name, "labels": LABELS | privileged}
    return {"apiVersion": API_VERSIONS["Namespace"], "kind": "Namespace", "metadata": metadata}


def _namespaced(kind: str, settings: Settings, labels: dict[str, str]) -> Manifest:
    metadata = {"name": NAME, "namespace": settings.namespace, "labels": labels}
    return {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": metadata}
