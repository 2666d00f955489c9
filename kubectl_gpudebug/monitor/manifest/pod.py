"""The monitor's pod, and the nodes that it runs on."""

from kubectl_gpudebug.monitor.manifest.settings import (
    LABELS,
    MEMORY_REQUEST_MIB,
    NAME,
    Manifest,
    NodeRequirement,
    Settings,
)
from kubectl_gpudebug.monitor.metrics import PORT

CONTAINER = "monitor"
PORT_NAME = "metrics"
_CONTAINER_LOGS = "/var/log/containers"  # the names of its links say which pod each container belongs to

# A DaemonSet cannot select nodes by their resources, and no label is common to all. Any one of these will do.
GPU_NODE_LABELS = (
    NodeRequirement("nvidia.com/gpu.present", "In", ("true",)),  # the GPU operator
    NodeRequirement("feature.node.kubernetes.io/pci-10de.present", "In", ("true",)),  # NFD, as NVIDIA sets it up
    NodeRequirement("feature.node.kubernetes.io/pci-0302_10de.present", "In", ("true",)),  # NFD's own defaults
    NodeRequirement("feature.node.kubernetes.io/pci-0300_10de.present", "In", ("true",)),
    NodeRequirement("cloud.google.com/gke-accelerator", "Exists"),
    NodeRequirement("kubernetes.azure.com/accelerator", "In", ("nvidia",)),
    NodeRequirement("eks.amazonaws.com/instance-gpu-manufacturer", "In", ("nvidia",)),  # EKS Auto Mode
    NodeRequirement("karpenter.k8s.aws/instance-gpu-manufacturer", "In", ("nvidia",)),
    NodeRequirement("k8s.amazonaws.com/accelerator", "Exists"),  # the cluster autoscaler's convention on EKS
)


def pod_template(settings: Settings) -> Manifest:
    metadata: Manifest = {"labels": LABELS}
    if settings.scrape_annotations:
        metadata["annotations"] = {"prometheus.io/scrape": "true", "prometheus.io/port": str(PORT)}
    choices = [settings.node_selector] if settings.node_selector else [(label,) for label in GPU_NODE_LABELS]
    terms = [{"matchExpressions": [_expression(requirement) for requirement in choice]} for choice in choices]
    spec = {
        "serviceAccountName": NAME,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "hostPID": True,
        "priorityClassName": settings.priority_class,
        "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
        "tolerations": [{"operator": "Exists"}],  # each provider and team taints its GPU nodes differently
        "terminationGracePeriodSeconds": 30,
        "containers": [_container(settings)],
        "volumes": [{"name": "container-logs", "hostPath": {"path": _CONTAINER_LOGS, "type": "Directory"}}],
    }
    return {"metadata": metadata, "spec": _without_blanks(spec)}


def _container(settings: Settings) -> Manifest:
    container = {
        "name": CONTAINER,
        "image": settings.image,
        "command": ["python3", "-m", "kubectl_gpudebug.monitor.daemon"],
        "args": _arguments(settings),
        "env": [
            {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
            # Where NVIDIA's runtime is the default, it must mount no driver here: that would block an upgrade.
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"},
            *({"name": name, "value": value} for name, value in settings.otel.items()),
        ],
        "envFrom": [{"secretRef": {"name": settings.otel_secret}}] if settings.otel_secret else None,
        "ports": [{"name": PORT_NAME, "containerPort": PORT, "protocol": "TCP"}],
        "resources": {
            "requests": {"cpu": "50m", "memory": f"{MEMORY_REQUEST_MIB}Mi"},
            "limits": {"cpu": "1", "memory": f"{settings.memory_limit_mib}Mi"},
        },
        # Nothing short of `privileged` opens the GPUs' devices without taking a GPU from the scheduler.
        "securityContext": {"privileged": True, "runAsUser": 0, "runAsNonRoot": False, "readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": "container-logs", "mountPath": _CONTAINER_LOGS, "readOnly": True}],
        "startupProbe": _probe("/healthz", period_s=1, failures=180),  # it compiles its probes before it listens
        "livenessProbe": _probe("/healthz", period_s=20, failures=3),
        "readinessProbe": _probe("/readyz", period_s=5, failures=3),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return _without_blanks(container)


def _arguments(settings: Settings) -> list[str]:
    return [
        f"--max-overhead={settings.max_overhead_pct:g}",
        *(f"--only-namespace={name}" for name in settings.only_namespaces),
        *(f"--skip-namespace={name}" for name in settings.skip_namespaces),
        *([f"--nvml-directory={settings.nvml_directory}"] if settings.nvml_directory else []),
        *(["--allow-single-step"] if settings.allow_single_step else []),
        *([] if settings.return_probes else ["--no-return-probes"]),
    ]


def _probe(path: str, *, period_s: int, failures: int) -> Manifest:
    return {
        "httpGet": {"path": path, "port": PORT_NAME},
        "periodSeconds": period_s,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _expression(requirement: NodeRequirement) -> Manifest:
    fields = {"key": requirement.key, "operator": requirement.operator, "values": list(requirement.values)}
    return _without_blanks(fields)


def _without_blanks(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if value is not None and value != []}
