"""Removing the monitor, and nothing else."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.lookup import get_if_there, list_of
from kubectl_gpudebug.cluster.client.objects import Object, collection_path
from kubectl_gpudebug.cluster.monitor.objects import Part, Stored, group_path, not_ours
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor.manifest.settings import NAME, NAME_LABEL
from kubectl_gpudebug.text.units import listed

_IN_ORDER_OF_REMOVAL = ("PodMonitor", "DaemonSet", "ServiceAccount", "Namespace")
_IN_EVERY_NAMESPACE = {"serviceaccounts/default", "configmaps/kube-root-ca.crt"}


class _Version(Object, frozen=True):
    group_version: str


class _Group(Object, frozen=True):
    preferred_version: _Version


class _Groups(Object, frozen=True):
    groups: tuple[_Group, ...]


class _Resource(Object, frozen=True):
    name: str
    namespaced: bool
    verbs: tuple[str, ...] | None = None


class _Resources(Object, frozen=True):
    resources: tuple[_Resource, ...] | None = None


def plan_removal(api: Api, namespace: str, note: Callable[[str], None]) -> list[Part]:
    """What to delete, in order. The server has agreed to each in a dry run."""
    parts = []
    for part in (Part(kind, namespace) for kind in _IN_ORDER_OF_REMOVAL):
        try:
            existing = part.read(api)
        except ApiError as error:
            if error.status == 403 and part.kind in (
                "PodMonitor",
                "Namespace",
            ):  # a user who may not read it did not create it
                continue
            raise
        if not existing:
            continue
        if not existing.is_ours:
            if part.kind == "DaemonSet":
                raise not_ours(part, "Nothing was removed. Remove it with the tool that made it.")
        elif part.kind == "Namespace" and (why := _reason_to_keep(api, namespace)):
            note(
                f'Namespace "{namespace}" stays, since {why}. It still admits privileged pods. '
                f"To delete it with all that it holds: kubectl delete namespace {namespace}"
            )
        else:
            api.delete(part.path, dry_run=True)
            parts.append(part)
    return parts


def remove(api: Api, part: Part) -> None:
    api.delete(part.path, foreground=part.kind == "DaemonSet")


def await_removal(api: Api, parts: list[Part], limit_s: float) -> None:
    deadline = time.monotonic() + limit_s
    while parts := [part for part in parts if part.read(api)]:
        if time.monotonic() > deadline:
            raise GpuDebugError(
                f"still being deleted after {limit_s:g} s: {', '.join(map(str, parts))}",
                "The cluster carries on by itself. A node that is down holds up its pod; look with: "
                f"kubectl get pods -n {parts[0].namespace} -o wide",
            )
        time.sleep(0.3)


def _reason_to_keep(api: Api, namespace: str) -> str | None:
    try:
        groups = api.get("/apis", _Groups).groups
        versions = ["v1", *(group.preferred_version.group_version for group in groups)]
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(lambda version: list(_others_objects(api, namespace, version)), versions)
            others = [name for names in found for name in names]
    except ApiError as error:
        return f"not all that it holds could be listed ({error.message})"
    return f"it also holds {listed(others)}" if others else None


def _others_objects(api: Api, namespace: str, api_version: str) -> Iterator[str]:
    group = group_path(api_version)
    for resource in (get_if_there(api, group, _Resources) or _Resources()).resources or ():
        if resource.namespaced and {"list", "delete"} <= set(resource.verbs or ()) and resource.name != "events":
            for each in list_of(api, collection_path(group, namespace, resource.name), Stored):
                name = f"{resource.name}/{each.metadata.name}"
                if name not in _IN_EVERY_NAMESPACE and not _goes_with_the_monitor(each):
                    yield name


def _goes_with_the_monitor(stored: Stored) -> bool:
    """Network plugins keep an object for each pod. It is judged by its pod, which is listed too."""
    owners = stored.metadata.owner_references
    is_a_part = stored.is_ours and stored.metadata.labels.get(NAME_LABEL) == NAME
    return is_a_part or (bool(owners) and all(owner.kind == "Pod" for owner in owners))
