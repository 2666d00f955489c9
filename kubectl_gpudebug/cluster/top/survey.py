"""One look at the cluster, or at a scrape alone."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from kubectl_gpudebug.analysis.fleet.merge import merge, named_in
from kubectl_gpudebug.analysis.fleet.snapshot import Fleet, Gpu, Note, SourceUse
from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.top.cluster_state import ClusterState
from kubectl_gpudebug.cluster.top.reader import Reader
from kubectl_gpudebug.cluster.top.scope import Scope
from kubectl_gpudebug.cluster.top.scrapes.fetch import CONCURRENCY, scrape_named
from kubectl_gpudebug.errors import GpuDebugError

_NO_PODS = Note(
    "no-pod-labels",
    "the scrape names no pod: its GPUs are free, or the exporter does not know of Kubernetes",
    "dcgm-exporter names pods only with DCGM_EXPORTER_KUBERNETES=true.",
)


def snapshot(api: Api, scope: Scope, dcgm: str | None = None) -> Fleet:
    """Fails only if the pods cannot be listed or `dcgm` cannot be read. Any other trouble becomes a note."""
    with contextlib.closing(Reader(api)) as reader:
        return _survey(ClusterState(reader, scope, dcgm))


def scrape_alone(dcgm: str) -> Fleet:
    scrape = scrape_named(dcgm)
    fleet = merge(named_in(scrape), [scrape], time.monotonic())
    return replace(fleet, sources=(SourceUse("dcgm", 1, 1),), notes=() if fleet.pods else (_NO_PODS,))


def pod_counters(api: Api, namespace: str, pod: str) -> tuple[Gpu, ...]:
    """The pod's GPUs as dcgm-exporter sees them; none if there is no exporter or it cannot be read."""
    with contextlib.closing(Reader(api)) as reader, contextlib.suppress(GpuDebugError):
        fleet = _survey(ClusterState(reader, Scope(namespace, pod=pod), None, only="dcgm"))
        return fleet.pods[0].gpus if fleet.pods else ()
    return ()


def _survey(state: ClusterState) -> Fleet:
    state.read_all()
    pool = ThreadPoolExecutor(CONCURRENCY)
    try:
        list(pool.map(state.scrape, state.exporters()))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return state.fleet()
