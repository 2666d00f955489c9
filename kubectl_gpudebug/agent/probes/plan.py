"""Chooses the sites to probe in a process."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from kubectl_gpudebug.agent.probes.libraries import Library, Site
from kubectl_gpudebug.analysis.catalog.cuda_functions import CORE_SYMBOLS
from kubectl_gpudebug.records.apis import Api, Layer

Place = tuple[Library, Site]

_RANKS = {symbol: rank for rank, symbol in enumerate(CORE_SYMBOLS)}
_RATIONED_SHADOWS = 2


@dataclass(frozen=True)
class Plan:
    counted: tuple[Place, ...] = ()
    shadows: tuple[Place, ...] = ()  # watched in short windows only
    left_out: frozenset[str] = frozenset()  # the symbols that a ration does not cover
    layer: Layer | None = None


def plan(libraries: Iterable[Library], asked: Layer, bypassing: Collection[Api], ration: int | None) -> Plan:
    """`bypassing` are the runtime APIs seen to do their work with no driver call. `ration` limits the counted sites."""
    places = [(library, site) for library in libraries for site in library.sites]
    layers = {library.layer for library, _ in places}
    layer = next((layer for layer in (asked, "driver", "runtime") if layer in layers), None)
    counted = [
        (library, site)
        for library, site in places
        if library.layer in (layer, "nccl") or site.function.api in bypassing
    ]
    shadows = [
        (library, site)
        for library, site in places
        if layer == "driver" and library.layer == "runtime" and site.function.api not in bypassing
    ]
    if ration is None:
        return Plan(tuple(counted), tuple(shadows), layer=layer)

    def rank(place: Place) -> int:
        return _RANKS.get(place[1].symbol, len(_RANKS))

    counted.sort(key=rank)
    kept = [place for place in counted[:ration] if place[1].symbol in _RANKS]
    shadows = [place for place in shadows if place[1].symbol == "cudaLaunchKernel" and ration > _RATIONED_SHADOWS]
    superseded = {site.symbol.removesuffix("_v2") for _, site in kept}
    left_out = frozenset(site.symbol for _, site in counted[len(kept) :] if site.function.operation != "other")
    left_out -= superseded
    return Plan(tuple(kept), tuple(shadows[:_RATIONED_SHADOWS]), left_out, layer)
