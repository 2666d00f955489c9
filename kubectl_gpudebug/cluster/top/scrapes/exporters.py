"""Finds the pods that serve figures: our monitor and dcgm-exporter."""

import re
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass

import msgspec

from kubectl_gpudebug.analysis.fleet.snapshot import Source
from kubectl_gpudebug.cluster.client.api import ApiError
from kubectl_gpudebug.cluster.client.objects import Object, pod_path, pods_path
from kubectl_gpudebug.cluster.top.objects import Pod
from kubectl_gpudebug.cluster.top.reader import Reader
from kubectl_gpudebug.cluster.top.scrapes import dcgm
from kubectl_gpudebug.monitor import metrics

_BY_NAME: dict[str, Source] = {
    "gpu-debug-monitor": "monitor",
    "dcgm-exporter": "dcgm",
    "gke-managed-dcgm-exporter": "dcgm",
}
_BY_APP: dict[str, Source] = {"nvidia-dcgm-exporter": "dcgm", "dcgm-exporter": "dcgm"}
_SELECTORS = (f"app.kubernetes.io/name in ({','.join(_BY_NAME)})", f"app in ({','.join(_BY_APP)})")
SOURCE_NAMESPACES = ("gpu-debug", "gpu-operator", "nvidia-gpu-operator", "gke-managed-system", "monitoring")
_MOST_ON_A_NODE = 8
_INTERVAL_MS = re.compile(r"(?:^|\s)(?:-c|--collect-interval|DCGM_EXPORTER_INTERVAL)[= ](\d{1,9})\b")


@dataclass(frozen=True, order=True)
class Exporter:
    """Any pod can carry the labels, so they sort by credibility: a DaemonSet's first, then the oldest."""

    stray: bool
    created: str
    source: Source
    namespace: str
    name: str
    node: str
    port: int
    running: bool
    collection_interval_s: float

    @property
    def path(self) -> str:
        return f"{pod_path(self.namespace, self.name)}:{self.port}/proxy/metrics"


class _Port(Object, frozen=True):
    container_port: int
    name: str = ""


class _Variable(Object, frozen=True):
    name: str
    value: str = ""


class _Container(Object, frozen=True):
    ports: tuple[_Port, ...] = ()
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()


class _Spec(Object, frozen=True):
    containers: tuple[_Container, ...] = ()


class _Settings(Object, frozen=True):
    spec: _Spec


_POD = msgspec.json.Decoder(Pod)


def decode_pod(raw: msgspec.Raw) -> tuple[Pod, Exporter | None]:
    pod = _POD.decode(raw)
    about = pod.metadata
    source = _BY_NAME.get(about.labels.name) or _BY_APP.get(about.labels.app)
    if not source or not pod.spec.node_name or about.deletion_timestamp:
        return pod, None
    containers = msgspec.json.decode(raw, type=_Settings).spec.containers
    return pod, Exporter(
        not any(owner.kind == "DaemonSet" for owner in about.owner_references),
        about.creation_timestamp or "",
        source,
        *pod.key,
        pod.spec.node_name,
        _port(containers, dcgm.PORT if source == "dcgm" else metrics.PORT),
        pod.status.phase == "Running",
        _collection_interval_s(containers) if source == "dcgm" else 0.0,
    )


def find_exporters(reader: Reader, fields: str, own_namespace: str | None) -> tuple[list[Exporter], bool]:
    """Those that the field selector allows, and whether every namespace could be searched."""

    def search(path: str) -> list[Exporter]:
        queries = [{"labelSelector": selector, "fieldSelector": fields} for selector in _SELECTORS]
        found = (decode_pod(raw)[1] for query in queries for raw in reader.items(path, msgspec.Raw, query))
        return [exporter for exporter in set(found) if exporter]

    def if_allowed(path: str) -> list[Exporter] | None:
        try:
            return search(path)
        except ApiError as error:
            if error.status != 403:
                raise
            return None

    if (everywhere := if_allowed("/api/v1/pods")) is not None:
        return everywhere, True
    namespaces = {*SOURCE_NAMESPACES, own_namespace or reader.context.namespace}
    return [exporter for namespace in namespaces for exporter in if_allowed(pods_path(namespace)) or ()], False


def worth_asking(exporters: Iterable[Exporter], nodes: Container[str] | None) -> list[Exporter]:
    """Those on these nodes, or on any, with the most credible first."""
    seen: Counter[tuple[str, Source]] = Counter()
    chosen = []
    for exporter in sorted(each for each in exporters if nodes is None or each.node in nodes):
        seen[exporter.node, exporter.source] += 1
        if seen[exporter.node, exporter.source] <= _MOST_ON_A_NODE:
            chosen.append(exporter)
    return chosen


def _port(containers: Iterable[_Container], usual: int) -> int:
    ports = [port for container in containers for port in container.ports]
    ports.sort(key=lambda port: (port.container_port != usual, "metrics" not in port.name))
    return ports[0].container_port if ports else usual


def _collection_interval_s(containers: Iterable[_Container]) -> float:
    for container in containers:
        words = [*container.command, *container.args, *(f"{each.name}={each.value}" for each in container.env)]
        if found := _INTERVAL_MS.search(" ".join(words)):
            return int(found[1]) / 1000
    return dcgm.COLLECTION_INTERVAL_S
