"""The names that a user might be about to type."""

from typing import Generic, TypeVar

import msgspec

from kubectl_gpudebug.cluster.attach.targets import find_pods, parse_reference
from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.containers import gpu_containers, long_running_containers
from kubectl_gpudebug.cluster.client.objects import KINDS, POD, Kind, Metadata, Object, Pod, WithTemplate

T = TypeVar("T")

_FROM_CACHE = {"resourceVersion": "0"}


class _List(msgspec.Struct, Generic[T]):
    items: list[T]


class _Namespace(Object, frozen=True):
    metadata: Metadata


class _Workload(Object, frozen=True):
    metadata: Metadata
    spec: WithTemplate


def namespaces(api: Api) -> list[str]:
    return [each.metadata.name for each in api.get("/api/v1/namespaces", _List[_Namespace], _FROM_CACHE).items]


def containers(api: Api, target: str) -> list[str]:
    return [each.name for each in long_running_containers(find_pods(api, parse_reference(target))[0])]


def targets(api: Api, typed: str) -> list[str]:
    """Pods with GPUs; after TYPE/, the workloads with GPUs; and the types, if no pod starts as `typed` does."""
    spelling, slash, _ = typed.partition("/")
    if slash:
        kinds = [kind for kind in KINDS if spelling.lower() in kind.spellings]
        return [f"{spelling}/{name}" for kind in kinds for name in _with_gpus(api, kind)]
    pods = [name for name in _with_gpus(api, POD) if name.startswith(typed)]
    if pods or not typed:
        return pods
    spellings = (kind.short_name if kind.short_name.startswith(typed) else kind.name for kind in KINDS)
    return [f"{spelling}/" for spelling in spellings]


def _with_gpus(api: Api, kind: Kind) -> list[str]:
    path = kind.path(api.context.namespace, "").rstrip("/")
    if kind is POD:
        pods = api.get(path, _List[Pod], _FROM_CACHE).items
    else:
        workloads = api.get(path, _List[_Workload], _FROM_CACHE).items
        pods = [Pod(each.metadata, each.spec.template.spec) for each in workloads]
    return sorted(pod.name for pod in pods if gpu_containers(pod))
