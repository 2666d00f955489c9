"""Figures as cells, with their marks. A figure holds no space, so that awk can split a row."""

import re
from collections.abc import Callable, Iterable, Sequence

from kubectl_gpudebug.analysis.fleet.snapshot import Allocation, Figure, Figures, GpuPod, Source
from kubectl_gpudebug.text import units
from kubectl_gpudebug.views.grid import Cell

SHARED, STALE, ESTIMATE = "*", "?", "~"
MARKS = {SHARED: "of a shared device", STALE: "stale", ESTIMATE: "estimated"}
UNKNOWN = Cell(units.NA, "dim")

# DCGM's age includes its own 30 s between samples.
_STALE_AFTER_S: dict[Source, float] = {"monitor": 15, "nvml": 15, "dcgm": 75}
_SEVERITY_STYLES = {"critical": "bold red", "warning": "yellow"}
_NEARLY_FULL = 0.97


def age_s(figure: Figure, since_s: float) -> float | None:
    """`since_s` is the age of the snapshot that holds the figure."""
    return None if figure.age_s is None else figure.age_s + since_s


def is_stale(figure: Figure, since_s: float) -> bool:
    return (figure.age_s or 0) + since_s > _STALE_AFTER_S[figure.source]


def reading(figure: Figure | None, words: Callable[[float], str], since_s: float, style: str = "") -> Cell:
    if figure is None:
        return UNKNOWN
    text = words(figure.value).replace(" ", "") + (SHARED if figure.shared else "")
    return Cell(text + STALE, "dim italic") if is_stale(figure, since_s) else Cell(text, style)


def utilization(figures: Figures, since_s: float) -> Cell:
    return reading(figures.utilization_pct, units.percent, since_s, "bold")


def memory(figures: Figures, since_s: float) -> Cell:
    used, total = figures.memory_used_bytes, figures.memory_total_bytes
    total_bytes = round(total.value) if total else None
    style = "yellow" if used and total_bytes and used.value > _NEARLY_FULL * total_bytes else ""
    return reading(used, lambda value: units.memory(round(value), total_bytes), since_s, style)


def power(figures: Figures, since_s: float) -> Cell:
    return reading(figures.power_w, lambda value: units.reading(value, "W"), since_s)


def temperature(figures: Figures, since_s: float) -> Cell:
    return reading(figures.temperature_c, lambda value: units.reading(value, "°C"), since_s)


def rate(pod: GpuPod, figure: Figure | None, words: Callable[[float], str], since_s: float) -> Cell:
    return reading(figure, lambda value: (ESTIMATE if pod.activity.estimated and value else "") + words(value), since_s)


def errors(pod: GpuPod, since_s: float) -> Cell:
    figure = pod.activity.errors
    return reading(figure, lambda value: units.count(round(value)), since_s, "red" if figure and figure.value else "")


def finding(pod: GpuPod) -> Cell:
    """A pod that is not running has nothing more important to say."""
    if pod.status not in ("", "Running"):
        return Cell(pod.status, "yellow")
    if not pod.findings:
        return Cell("-", "dim") if pod.activity.errors or pod.activity.launches_per_s else UNKNOWN
    leading, *others = pod.findings
    return Cell(leading.id + (f",+{len(others)}" if others else ""), severity_style(leading.severity))


def severity_style(severity: str) -> str:
    return _SEVERITY_STYLES.get(severity, "blue")


def sources(figures: Iterable[Figure]) -> Cell:
    names = sorted({figure.source for figure in figures})
    return Cell(",".join(names), "dim") if names else Cell("none", "dim")


def oldest_s(figures: Iterable[Figure]) -> float | None:
    return max((figure.age_s for figure in figures if figure.age_s is not None), default=None)


def age(figures: Sequence[Figure], since_s: float) -> Cell:
    if (oldest := oldest_s(figures)) is None:
        return UNKNOWN
    stale = any(is_stale(figure, since_s) for figure in figures)
    return Cell(period(oldest + since_s), "yellow" if stale else "dim")


def period(duration_s: float) -> str:
    return units.period(duration_s).replace(" ", "").replace("min", "m").replace("days", "d")


def count(value: int | None, style: str = "") -> Cell:
    return UNKNOWN if value is None else Cell(str(value), style if value else "")


def name(text: str) -> Cell:
    return Cell(text) if text else UNKNOWN


def model(text: str) -> Cell:
    return name(re.sub(r"^(NVIDIA|Tesla)[ -]", "", text).replace(" ", "-"))


def allocated(allocations: Iterable[Allocation]) -> str:
    """Such as 8, 2x1g.10gb, shared or claim."""
    return "+".join(map(_allocation, allocations))


def held(pod: GpuPod) -> Cell:
    """What it asked for, or else what a source sees it on."""
    if pod.allocations:
        return Cell(allocated(pod.allocations))
    kinds = [gpu.mig_profile or ("shared" if gpu.shared else "") for gpu in pod.gpus]
    return Cell("+".join(_times(kinds.count(kind), kind) for kind in dict.fromkeys(kinds)) or "0")


def _allocation(allocation: Allocation) -> str:
    profile = allocation.resource.partition("/mig-")[2]
    kinds = {"whole": "", "mig": profile or "mig", "shared": "shared", "claim": "claim"}
    return _times(allocation.count, kinds[allocation.kind])


def _times(number: int | None, kind: str) -> str:
    if not kind:
        return units.count(number)
    return kind if number in (1, None) else f"{number}x{kind}"
