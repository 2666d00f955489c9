"""From a pod's name or TYPE/NAME to pods."""

import re
from typing import NamedTuple, TypeVar

import msgspec

from kubectl_gpudebug.cluster.attach.similar_names import similar_targets
from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.containers import gpu_containers
from kubectl_gpudebug.cluster.client.lookup import get_if_there
from kubectl_gpudebug.cluster.client.objects import (
    KINDS,
    POD,
    Container,
    Kind,
    Object,
    Pod,
    PodList,
    pods_path,
)
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.trace import Target

T = TypeVar("T")


class Reference(NamedTuple):
    kind: Kind
    name: str

    def __str__(self) -> str:
        return f"{self.kind.name}/{self.name}"


class _Requirement(Object, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Selector(Object, frozen=True):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[_Requirement, ...] = ()

    def __str__(self) -> str:
        forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
        terms = [f"{key}={value}" for key, value in self.match_labels.items()]
        terms += [forms[term.operator].format(term.key, ",".join(term.values)) for term in self.match_expressions]
        return ",".join(terms)


class _WorkloadSpec(Object, frozen=True):
    selector: Selector


class _Workload(Object, frozen=True):
    spec: _WorkloadSpec


def parse_reference(text: str) -> Reference:
    """Raises ValueError, since a malformed TARGET is wrong usage."""
    spelling, slash, name = text.partition("/")
    if not slash:
        spelling, name = POD.name, text
    kind = next((kind for kind in KINDS if spelling.lower() in kind.spellings), None)
    if kind is None:
        raise ValueError(f"{spelling!r} is not one of the types {', '.join(kind.name for kind in KINDS)}")
    if not re.fullmatch(r"[a-z0-9][-a-z0-9.]*", name):
        raise ValueError(f"{name!r} is not a valid name for a {kind.name}")
    return Reference(kind, name)


def find_pods(api: Api, reference: Reference) -> list[Pod]:
    """At least one pod, the best to trace first."""
    if reference.kind is POD:
        return [_get(api, reference, Pod)]
    namespace = api.context.namespace
    pods = api.get(pods_path(namespace), PodList, {"labelSelector": selector_of(api, reference)}).items
    if not pods:
        raise GpuDebugError(f"{reference} has no pods", f"See why with: kubectl describe {reference} -n {namespace}")
    return sorted(pods, key=_preference)


def selector_of(api: Api, workload: Reference) -> str:
    return str(_get(api, workload, _Workload).spec.selector)


def _get(api: Api, reference: Reference, shape: type[T]) -> T:
    namespace, (kind, name) = api.context.namespace, reference
    if found := get_if_there(api, kind.path(namespace, name), shape):
        return found
    next_step = f"Check the name, and the namespace (-n). To find it: kubectl get {kind.name}s -A"
    if similar := similar_targets(api, kind, name):
        next_step = f"Did you mean {' or '.join(similar)}?\n{next_step}"
    raise GpuDebugError(f'there is no {kind.name} "{name}" in namespace "{namespace}"', next_step)


def invalid_selector(error: ApiError) -> GpuDebugError:
    return GpuDebugError(f"the selector is not valid: {error.message}", "Write it as in: -l app=trainer")


def describe_target(pod: Pod, container: Container | None) -> Target:
    return Target(
        namespace=pod.metadata.namespace,
        pod=pod.name,
        uid=pod.metadata.uid,
        container=container.name if container else None,
        node=pod.spec.node_name or None,
        image=container.image if container else None,
        service_account=pod.spec.service_account_name or None,
    )


def _preference(pod: Pod) -> tuple[bool, bool, str]:
    alive = pod.status.phase == "Running" and not pod.metadata.deletion_timestamp
    gpu_running = any(pod.status_of(container.name).state.running for container in gpu_containers(pod))
    return not alive, not gpu_running, pod.name
