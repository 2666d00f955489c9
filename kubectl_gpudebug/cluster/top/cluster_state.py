"""What is known of the cluster, and the reads that bring it up to date. Each read may run in a thread of its own."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import TypeVar

from msgspec.structs import replace

from kubectl_gpudebug.analysis.fleet.merge import merge
from kubectl_gpudebug.analysis.fleet.readings import Scrape
from kubectl_gpudebug.analysis.fleet.snapshot import Fleet, Note, Source, SourceUse
from kubectl_gpudebug.cluster.client.api import ApiError
from kubectl_gpudebug.cluster.client.nodes import NODES, Node
from kubectl_gpudebug.cluster.client.objects import collection_path
from kubectl_gpudebug.cluster.top import notes
from kubectl_gpudebug.cluster.top.allocations import Claims, claim_names
from kubectl_gpudebug.cluster.top.inventory import inventory
from kubectl_gpudebug.cluster.top.objects import Claim
from kubectl_gpudebug.cluster.top.pods import UNFINISHED, PodList
from kubectl_gpudebug.cluster.top.reader import Reader
from kubectl_gpudebug.cluster.top.scope import Scope
from kubectl_gpudebug.cluster.top.scrapes.exporters import Exporter, find_exporters, worth_asking
from kubectl_gpudebug.cluster.top.scrapes.fetch import Failure, scrape_named, scrape_pod
from kubectl_gpudebug.cluster.top.slices import Offer, Slice, offers
from kubectl_gpudebug.errors import GpuDebugError

T = TypeVar("T")

_DRA_VERSIONS = ("v1", "v1beta2", "v1beta1")
_FEW_NODES = 4
_KEPT_AFTER_FAILURE_S = 60.0


class ClusterState:
    def __init__(self, reader: Reader, scope: Scope, dcgm: str | None, only: Source | None = None) -> None:
        self.pods = PodList(reader, scope)
        self._reader, self._scope, self._dcgm = reader, scope, dcgm
        self._sources = {only} if only else {"monitor"} if dcgm else {"monitor", "dcgm"}
        self._nodes: dict[str, Node] = {}
        self._claims: Claims | None = None
        self._offers: dict[str, Offer] = {}
        self._exporters: list[Exporter] = []
        self._searched_everywhere = True
        self._named: Scrape | None = None
        self._scrapes: dict[Exporter, Scrape] = {}
        self._failures: dict[Exporter, Failure] = {}
        self._troubles: dict[str, Note] = {}

    @contextlib.contextmanager
    def surviving(self, what: str) -> Iterator[None]:
        """A failure becomes a note, until the same read succeeds."""
        try:
            yield
        except GpuDebugError as error:
            self._troubles[what] = notes.unreadable(what, error)
        else:
            self.recovered(what)

    def recovered(self, what: str) -> None:
        self._troubles.pop(what, None)

    def read_all(self) -> None:
        """All but the exporters' figures."""
        self.read_named()
        self.pods.read()
        pool = ThreadPoolExecutor()
        try:
            reads = (self.read_nodes, self.read_exporters, self.read_claims, self.read_slices)
            for read in [pool.submit(read) for read in reads]:
                read.result()
        finally:
            pool.shutdown(wait=False)

    def read_nodes(self) -> None:
        names = self.pods.gpu_nodes()
        few = not self._scope.whole_cluster and len(names) <= _FEW_NODES
        queries = [{"fieldSelector": f"metadata.name={name}"} for name in names] if few else [{}]
        with self.surviving("nodes"):
            found = [node for query in queries for node in self._reader.items(NODES, Node, query)]
            self._nodes = {node.metadata.name: node for node in found}

    def read_exporters(self) -> None:
        if self._scope.whole_cluster or not (nodes := self.pods.gpu_nodes()):
            return
        fields = f"{UNFINISHED},spec.nodeName={min(nodes)}" if len(nodes) == 1 else UNFINISHED
        with self.surviving("exporters"):
            self._exporters, self._searched_everywhere = find_exporters(self._reader, fields, self._scope.namespace)

    def wanted_claims(self) -> set[tuple[str, str, str]]:
        """With the pod's node, since a claim is allocated when its pod gets one."""
        pods = [pod for pod in self.pods.all() if pod.spec.resource_claims]
        return {
            (pod.metadata.namespace, name, pod.spec.node_name) for pod in pods for name in claim_names(pod).values()
        }

    def read_claims(self) -> None:
        with self.surviving("claims"):
            found = (
                list_dra(self._reader, "resourceclaims", Claim, self._scope.namespace) if self.wanted_claims() else []
            )
            self._claims = {(claim.metadata.namespace, claim.metadata.name): claim for claim in found}
        if "claims" in self._troubles and not self._claims:
            self._claims = None

    def read_slices(self) -> None:
        """Most clusters have none, so a failure is told only where a pod has a claim."""
        claimed = bool(self.wanted_claims())
        with self.surviving("slices"), contextlib.suppress(*(() if claimed else (GpuDebugError,))):
            if claimed or self._scope.whole_cluster:
                self._offers = offers(list_dra(self._reader, "resourceslices", Slice, None))

    def read_named(self) -> None:
        if self._dcgm:
            self._named = scrape_named(self._dcgm)

    def exporters(self) -> list[Exporter]:
        if self._scope.whole_cluster:
            return worth_asking((each for each in self.pods.exporters() if each.source in self._sources), None)
        return worth_asking((each for each in self._exporters if each.source in self._sources), self.pods.gpu_nodes())

    def scrape(self, exporter: Exporter) -> bool:
        if (node := self._nodes.get(exporter.node)) and not node.ready:
            result: Scrape | Failure = Failure("node-not-ready", "the node is not ready")
        elif not exporter.running:
            result = Failure("not-running", f"pod {exporter.name} has not started")
        else:
            result = scrape_pod(self._reader, exporter)
        if isinstance(result, Scrape):
            self._scrapes[exporter] = result
            self._failures.pop(exporter, None)
            return True
        self._failures[exporter] = result
        last = self._scrapes.get(exporter)
        if last and time.monotonic() - (last.measured_s or 0) > exporter.collection_interval_s + _KEPT_AFTER_FAILURE_S:
            self._scrapes.pop(exporter, None)
        return False

    def forget(self, exporter: Exporter) -> None:
        self._scrapes.pop(exporter, None)
        self._failures.pop(exporter, None)

    def fleet(self) -> Fleet:
        exporters, all_scrapes, all_failures = self.exporters(), self._scrapes.copy(), self._failures.copy()
        failures = {each: all_failures[each] for each in exporters if each in all_failures}
        named = [self._named] if self._named else []
        scrapes = named + [all_scrapes[each] for each in exporters if each in all_scrapes]
        allocated = inventory(self._scope, self.pods.all(), self._nodes, self._claims, self._offers, datetime.now(UTC))
        fleet = merge(allocated, scrapes, time.monotonic(), keep_all=self._scope.named)

        outcomes = [(each.source, each in all_scrapes and each not in failures) for each in exporters]
        outcomes += [(scrape.source, "dcgm" not in self._troubles) for scrape in named]
        uses = [
            SourceUse(source, outcomes.count((source, True)), sum(asked == source for asked, _ in outcomes))
            for source in sorted({source for source, _ in outcomes}, reverse=True)
        ]
        fleet = replace(fleet, sources=tuple(uses))
        anywhere = {pod.node for pod in fleet.pods} if named else set()
        answered = {each.node for each in exporters if each in all_scrapes} | anywhere
        asked = {each.node for each in exporters} | anywhere
        told = (
            *(note for _, note in sorted(self._troubles.copy().items())),
            *notes.about_failures(failures),
            *notes.about_gaps(fleet, asked, answered, self._searched_everywhere),
        )
        return replace(fleet, notes=told)


def list_dra(reader: Reader, plural: str, kind: type[T], namespace: str | None) -> list[T]:
    for version in _DRA_VERSIONS:
        group = f"/apis/resource.k8s.io/{version}"
        path = collection_path(group, namespace, plural) if namespace else f"{group}/{plural}"
        try:
            return reader.items(path, kind)
        except ApiError as error:
            if error.status != 404:
                raise
    raise GpuDebugError(
        f"the cluster serves none of resource.k8s.io {', '.join(_DRA_VERSIONS)}",
        "Claims can be read from Kubernetes 1.32 on.",
        reason="no-dra",
    )
