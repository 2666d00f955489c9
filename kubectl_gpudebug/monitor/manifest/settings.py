"""What can be chosen about an installation, and the names by which it is found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

NAME = "gpu-debug-monitor"
DEFAULT_NAMESPACE = "gpu-debug"
NAME_LABEL = "app.kubernetes.io/name"
MANAGER_LABEL = "app.kubernetes.io/managed-by"
MANAGER = "kubectl-gpu-debug"
SELECTOR = f"{NAME_LABEL}={NAME}"
LABELS = {NAME_LABEL: NAME, MANAGER_LABEL: MANAGER}

DEFAULT_OVERHEAD_PCT = 1.0
DEFAULT_MEMORY_LIMIT_MIB = 768
MEMORY_REQUEST_MIB = 256

Manifest = dict[str, Any]


@dataclass(frozen=True)
class NodeRequirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Settings:
    image: str
    namespace: str = DEFAULT_NAMESPACE
    node_selector: tuple[NodeRequirement, ...] = ()  # all must hold; none means the known labels of GPU nodes
    only_namespaces: tuple[str, ...] = ()
    skip_namespaces: tuple[str, ...] = ()
    max_overhead_pct: float = DEFAULT_OVERHEAD_PCT
    memory_limit_mib: int = DEFAULT_MEMORY_LIMIT_MIB
    priority_class: str | None = None
    pull_secrets: tuple[str, ...] = ()
    nvml_directory: str | None = None
    allow_single_step: bool = False
    return_probes: bool = True
    otel: Mapping[str, str] = field(default_factory=dict)
    otel_secret: str | None = None
    scrape_annotations: bool = True
    pod_monitor: bool = False
    pod_monitor_labels: Mapping[str, str] = field(default_factory=dict)
