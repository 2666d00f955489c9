"""What the user may have meant by a name that does not exist."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from difflib import SequenceMatcher
from itertools import islice

from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.lookup import list_of
from kubectl_gpudebug.cluster.client.objects import KINDS, POD, Kind, Metadata, Object
from kubectl_gpudebug.errors import GpuDebugError

_MOST_READ = 2000  # of each kind
_MOST_SUGGESTED = 3
_LEAST_LIKENESS = 0.75
_SHORTEST_PART = 3


class _Named(Object, frozen=True):
    metadata: Metadata


def similar_targets(api: Api, kind: Kind, name: str) -> list[str]:
    """As TARGETs, the likeliest first."""
    ranked = sorted(
        (*closeness, each is not kind, other if each is POD else f"{each.name}/{other}")
        for each, other in _candidates(api, kind)
        if (closeness := _closeness(name, other, of_workload=each is not POD)) and (each, other) != (kind, name)
    )
    return [row[-1] for row in ranked if row[0] == ranked[0][0]][:_MOST_SUGGESTED]


def _candidates(api: Api, wanted: Kind) -> set[tuple[Kind, str]]:
    """Pods name their owners, so a workload is found even by a user who may not list its kind."""
    kinds = [kind for kind in KINDS if kind.name != "replicaset" or kind is wanted]  # they would crowd out deployments
    with ThreadPoolExecutor(len(kinds)) as pool:
        listed = dict(zip(kinds, pool.map(lambda kind: _list(api, kind), kinds), strict=True))
    owners = {(owner.kind.lower(), owner.name) for pod in listed[POD] for owner in pod.owner_references}
    named = {(kind, name) for kind in kinds for owner_kind, name in owners if owner_kind == kind.name}
    return named | {(kind, each.name) for kind in kinds for each in listed[kind]}


def _list(api: Api, kind: Kind) -> list[Metadata]:
    with contextlib.suppress(GpuDebugError):
        found = list_of(api, kind.path(api.context.namespace, "").rstrip("/"), _Named)
        return [each.metadata for each in islice(found, _MOST_READ)]
    return []


def _closeness(typed: str, name: str, *, of_workload: bool) -> tuple[int, float] | None:
    """A class, of which only the best is suggested, and a place in it. Lower is closer."""
    if typed == name:
        return 0, 0
    likeness = SequenceMatcher(None, typed, name).ratio()
    was_its_pod = of_workload and typed.startswith(f"{name}-")
    # Without the end that a controller made up for a pod's name.
    stem_likeness = SequenceMatcher(None, typed, name[: len(typed)]).ratio() if name[len(typed) :][:1] == "-" else 0
    is_part = len(typed) >= _SHORTEST_PART and typed in name
    if is_part:
        return 1, -1 - likeness
    if was_its_pod:
        return 1, -1
    return (1, -likeness) if max(likeness, stem_likeness) >= _LEAST_LIKENESS else None
