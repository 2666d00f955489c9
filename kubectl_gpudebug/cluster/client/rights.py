"""The rights that each way of using the plugin needs. Roles, `doctor` and the hints of refusals all follow from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kubectl_gpudebug.cluster.client.objects import KINDS
from kubectl_gpudebug.monitor.manifest.settings import NAME as MONITOR

Place = Literal["namespace", "agent", "sources", "cluster"]
"""The namespace of -n, that of --via node's pod, that of the monitor or dcgm-exporter, or all of them."""


@dataclass(frozen=True)
class Right:
    verb: str
    resource: str  # as kubectl writes it: pods/exec, jobs.batch
    place: Place = "namespace"
    serves: str = ""  # what is lost without it; empty if the command fails
    name: str = ""  # the one object that it is for
    since: tuple[int, ...] = ()  # servers before this release do not ask for it

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"

    @property
    def group(self) -> str:
        return self.resource.partition(".")[2]

    @property
    def plural(self) -> str:
        return self.resource.partition(".")[0]


LIST_EVENTS = Right("list", "events", serves="the pod's warning events")
READ_LOG = Right("get", "pods/log", serves="errors in the pod's log")
FIND_SOURCES = Right("list", "pods", "sources")
READ_SOURCES = Right("get", "pods/proxy", "sources", "GPU figures")


def _exec(place: Place) -> tuple[Right, ...]:
    """A websocket is opened by a GET."""
    return Right("get", "pods/exec", place), Right("create", "pods/exec", place, since=(1, 35))


def _sources(serves: str) -> tuple[Right, ...]:
    return replace(FIND_SOURCES, serves=serves), replace(READ_SOURCES, serves=serves)


def _top(place: Place) -> tuple[Right, ...]:
    return (
        Right("list", "pods", place),
        Right("watch", "pods", place, "changes as they happen"),
        Right("list", "resourceclaims.resource.k8s.io", place, "telling a DRA claim's GPUs from other devices"),
        Right("list", "nodes", "cluster", "capacities, and telling a share from a whole GPU"),
        Right("list", "resourceslices.resource.k8s.io", "cluster", "the capacities of DRA nodes"),
    )


def _monitor_part(resource: str, serves: str = "") -> tuple[Right, ...]:
    """Server-side apply names the object, so even `create` can be held to that name."""
    installing = (Right(verb, resource, serves=serves, name=MONITOR) for verb in ("get", "create", "patch"))
    return *installing, Right("delete", resource, serves=serves or "uninstalling", name=MONITOR)


_ATTACH = (Right("get", "pods"), Right("patch", "pods/ephemeralcontainers"), *_exec("namespace"))

WAYS: dict[str, tuple[Right, ...]] = {
    "attach": _ATTACH,
    "explain": (
        *_ATTACH,
        LIST_EVENTS,
        READ_LOG,
        Right("list", "pods", serves="DCGM's counters"),
        *_sources("DCGM's counters"),
    ),
    "workloads": (
        *_ATTACH,
        Right("list", "pods"),
        *(Right("get", f"{kind.name}s.{kind.group}", serves=f"{kind.short_name}/NAME") for kind in KINDS[1:]),
    ),
    "top": (*_top("namespace"), Right("get", "pods", serves="top POD"), *_sources("GPU figures")),
    "top-all": (*_top("cluster"), READ_SOURCES),
    "via-node": (
        Right("get", "pods"),
        *(Right(verb, "jobs.batch", "agent") for verb in ("create", "patch", "delete")),
        # `create` is for a dry run: a Job's own does not show whether its pod is admitted.
        *(Right(verb, "pods", "agent") for verb in ("get", "list", "create")),
        *_exec("agent"),
    ),
    "monitor": (
        Right("get", "namespaces"),
        *_monitor_part("serviceaccounts"),
        *_monitor_part("daemonsets.apps"),
        *_monitor_part("podmonitors.monitoring.coreos.com", "--pod-monitor"),
        Right("list", "daemonsets.apps"),
        Right("list", "pods"),
        Right("create", "pods", serves="a dry run of the monitor's pod"),
        Right("list", "events", serves="why its pods are refused"),
        Right("list", "daemonsets.apps", "cluster", "finding monitors in other namespaces"),
        Right("list", "nodes", "cluster", "naming the GPU nodes that it misses"),
    ),
    "doctor": (
        Right("get", "namespaces", serves="the namespace's Pod Security level"),
        Right("list", "nodes", "cluster", "the nodes' kernels, architectures, GPUs and images"),
        *(Right(verb, "runtimeclasses.node.k8s.io", "cluster", "finding sandboxes") for verb in ("get", "list")),
    ),
}


def verbs_by_resource(rights: Iterable[Right]) -> dict[Right, list[str]]:
    """Each resource is stood for by its first right."""
    alike: dict[tuple[str, str], list[Right]] = {}
    for right in rights:
        alike.setdefault((right.resource, right.name), []).append(right)
    return {same[0]: [right.verb for right in same] for same in alike.values()}


def role_commands(prefix: str, rights: Sequence[Right], namespace: str) -> str:
    """A line for each resource, since kubectl gives all of a role's resources the same verbs."""
    return "\n".join(
        f"  kubectl create role {prefix}-{right.resource.removeprefix('pods/').replace('.', '-')} -n {namespace} "
        f"--verb={','.join(verbs)} --resource={right.resource}"
        for right, verbs in verbs_by_resource(rights).items()
    )
