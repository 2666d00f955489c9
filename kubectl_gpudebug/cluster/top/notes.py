"""Says why rows or figures are missing, once for each kind of trouble."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

from kubectl_gpudebug.analysis.fleet.snapshot import Fleet, Note
from kubectl_gpudebug.cluster.client.api import ApiError
from kubectl_gpudebug.cluster.client.rights import FIND_SOURCES, READ_SOURCES
from kubectl_gpudebug.cluster.top.scrapes.exporters import Exporter
from kubectl_gpudebug.cluster.top.scrapes.fetch import Failure
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.text.units import counted

SOURCE_NAMES = {"monitor": "the monitor", "dcgm": "dcgm-exporter"}
_GET_FIGURES = (
    "For every pod: kubectl gpu-debug monitor install. For one: kubectl gpu-debug top POD --inject. "
    "To name a dcgm-exporter: --dcgm URL"
)
_NEXT_STEPS = {
    "proxy-forbidden": f'Ask for the right to {READ_SOURCES} in namespace "{{namespace}}", or use --dcgm URL.',
    "node-not-ready": "See why with: kubectl describe node {node}",
    "not-running": "See why with: kubectl describe pod {name} -n {namespace}",
    "unreachable": "Check that a network policy or firewall lets the API server reach it: kubectl get --raw {path}",
    "bad-scrape": "See what it serves with: kubectl get --raw {path}",
}
_BLIND = {
    "monitor": "The monitor meets a new pod in seconds, unless --only-namespace or --skip-namespace leaves it out.",
    "dcgm": "dcgm-exporter takes up to a minute, and names pods only with DCGM_EXPORTER_KUBERNETES=true, and on a "
    "shared GPU with KUBERNETES_VIRTUAL_GPUS=true.",
}
_LOSSES = {
    "nodes": "capacities are unknown, and a time-sliced share may pass for a whole GPU",
    "claims": "a pod with a claim is listed whatever its device",
    "slices": "a node that offers GPUs through DRA shows no capacity",
    "exporters": "some figures may be missing",
    "pods": "the list of pods may be out of date",
    "dcgm": "its figures are those of the last good reading",
}


def unreadable(what: str, error: GpuDebugError) -> Note:
    forbidden = isinstance(error, ApiError) and error.status == 403
    subject = {"dcgm": "--dcgm", "slices": "ResourceSlices"}.get(what, what)
    return Note(
        f"{what}-{'forbidden' if forbidden else 'unreadable'}",
        f"cannot read {subject}, so {_LOSSES[what]}: {error.cause}",
        error.next_step,
    )


def about_failures(failures: Mapping[Exporter, Failure]) -> Iterator[Note]:
    groups = defaultdict(list)
    for exporter, failure in failures.items():
        groups[failure.id, exporter.source].append(exporter)
    for (id, source), exporters in sorted(groups.items()):
        first = min(exporters, key=lambda each: each.node)
        nodes = tuple(sorted({each.node for each in exporters}))
        cause = f"no figures from {SOURCE_NAMES[source]} on {_some(nodes)}: {failures[first].detail}"
        yield Note(id, cause, _NEXT_STEPS[id].format(**vars(first), path=first.path), nodes)


def about_gaps(fleet: Fleet, asked: Set[str], answered: Set[str], searched_everywhere: bool) -> Iterator[Note]:
    """For the running pods that have no figures, although nothing failed."""
    bare = [pod for pod in fleet.pods if not pod.gpus and pod.status == "Running"]
    if nodes := tuple(sorted({pod.node for pod in bare} - asked)):
        cause = f"found neither the monitor nor dcgm-exporter on {_some(nodes)}, so there are allocations only"
        yield Note("no-source", cause, _GET_FIGURES, nodes)
        if not searched_everywhere:
            yield Note(
                "exporters-forbidden",
                "you may not list the pods of all namespaces, so only the usual ones were searched for a source",
                f"Ask for the rights to {FIND_SOURCES} and to {READ_SOURCES} in the exporter's namespace, "
                "or use --dcgm URL.",
            )
    if missed := [pod for pod in bare if pod.node in answered]:
        sources = {use.source for use in fleet.sources}
        yield Note(
            "not-covered",
            f"the sources name no GPU for {counted(len(missed), 'pod')}, such as {missed[0].name}",
            f"{' '.join(why for source, why in _BLIND.items() if source in sources)} "
            f"For one pod: kubectl gpu-debug top {missed[0].name} -n {missed[0].namespace} --inject",
            tuple(sorted({pod.node for pod in missed})),
        )


def _some(nodes: Sequence[str]) -> str:
    return nodes[0] if len(nodes) == 1 else f"{nodes[0]} and {counted(len(nodes) - 1, 'other node')}"
