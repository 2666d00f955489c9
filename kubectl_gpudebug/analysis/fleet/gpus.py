"""Readings of devices made into figures, and the figures of several devices made into one."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from kubectl_gpudebug.analysis.fleet.readings import DeviceReading
from kubectl_gpudebug.analysis.fleet.snapshot import Counters, Figure, Figures, Gpu, Source

_OF_THE_BOARD = {
    "power_w",
    "temperature_c",
    "last_xid",
    "pcie_replays",
    "correctable_remapped_rows",
    "uncorrectable_remapped_rows",
    "row_remap_failure",
}
_TOTALS: dict[str, Callable[[list[float]], float]] = {
    "utilization_pct": fmean,
    "memory_used_bytes": sum,
    "memory_total_bytes": sum,
    "power_w": sum,
    "temperature_c": max,
}


class Sighting(NamedTuple):
    device: DeviceReading
    source: Source
    age_s: float | None


def gpu_from(sightings: Sequence[Sighting], shared: bool) -> Gpu:
    """One device as several sources saw it. Each figure comes from the first that has it."""
    first = sightings[0].device
    shared = shared or any(each.device.shared or len(each.device.holders) > 1 for each in sightings)
    found: dict[str, Figure] = {}
    for device, source, age_s in reversed(sightings):
        # With MIG on, a reading of the whole device takes in the other slices.
        beyond_the_pod = shared or (device.mig and not device.mig_instance)
        for name, value in device.values.items():
            found[name] = Figure(value, source, age_s, beyond_the_pod or (device.mig and name in _OF_THE_BOARD))
    figures = Figures(*[found.pop(name, None) for name in Figures.__struct_fields__])
    return Gpu(
        first.uuid, first.name, first.index, first.mig_profile, first.mig_instance, shared, figures, Counters(**found)
    )


def total(gpus: Sequence[Gpu]) -> Figures:
    """A figure that one of the devices lacks is unknown, since a part would pass for the whole."""
    if len(gpus) <= 1:
        return gpus[0].figures if gpus else Figures()
    boards = {gpu.uuid: gpu for gpu in gpus}.values()
    return Figures(**{name: _total(name, boards if name in _OF_THE_BOARD else gpus) for name in _TOTALS})


def _total(name: str, gpus: Iterable[Gpu]) -> Figure | None:
    parts: list[Figure] = [getattr(gpu.figures, name) for gpu in gpus]
    if not all(parts):
        return None
    oldest = max(parts, key=lambda part: float("inf") if part.age_s is None else part.age_s)
    value = _TOTALS[name]([part.value for part in parts])
    return Figure(value, oldest.source, oldest.age_s, any(part.shared for part in parts))
