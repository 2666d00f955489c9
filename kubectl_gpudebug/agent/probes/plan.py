"""Chooses the sites to probe in a process."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from kubectl_gpudebug.agent.probes.libraries import Library, Site
from kubectl_gpudebug.analysis.catalog.cuda_functions import CORE_SYMBOLS
from kubectl_gpudebug.records.apis import Api, Layer

Place = tuple[Library, Site]

_RANKS = {symbol: rank for rank, symbol in enumerate(CORE_SYMBOLS)}
_MAX_WATCH_ONLY_WHEN_LIMITED = 2


@dataclass(frozen=True)
class Plan:
    counted: tuple[Place, ...] = ()
    watch_only: tuple[Place, ...] = ()  # runtime functions, probed in short windows and never counted
    left_out: frozenset[str] = frozenset()  # the symbols beyond `max_sites`
    layer: Layer | None = None


def plan(libraries: Iterable[Library], asked: Layer, bypassing: Collection[Api], max_sites: int | None) -> Plan:
    """`bypassing` are the runtime APIs seen to do their work with no driver call. `max_sites` limits those counted."""
    places = [(library, site) for library in libraries for site in library.sites]
    layers = {library.layer for library, _ in places}
    layer = next((layer for layer in (asked, "driver", "runtime") if layer in layers), None)
    counted = [
        (library, site)
        for library, site in places
        if library.layer in (layer, "nccl") or site.function.api in bypassing
    ]
    watch_only = [
        (library, site)
        for library, site in places
        if layer == "driver" and library.layer == "runtime" and site.function.api not in bypassing
    ]
    if max_sites is None:
        return Plan(tuple(counted), tuple(watch_only), layer=layer)

    def rank(place: Place) -> int:
        return _RANKS.get(place[1].symbol, len(_RANKS))

    counted.sort(key=rank)
    kept = [place for place in counted[:max_sites] if place[1].symbol in _RANKS]
    watch_only = [
        place
        for place in watch_only
        if place[1].symbol == "cudaLaunchKernel" and max_sites > _MAX_WATCH_ONLY_WHEN_LIMITED
    ]
    superseded = {site.symbol.removesuffix("_v2") for _, site in kept}
    left_out = frozenset(site.symbol for _, site in counted[len(kept) :] if site.function.operation != "other")
    left_out -= superseded
    return Plan(tuple(kept), tuple(watch_only[:_MAX_WATCH_ONLY_WHEN_LIMITED]), left_out, layer)
