"""How two targets were set up differently. A trace cannot prove that any of it matters."""

from collections.abc import Callable, Iterable

import msgspec

from kubectl_gpudebug.analysis.model.summary import Summary

_CLOCK_NOISE = 0.05  # boost clocks wander by this much


class SetupDifference(msgspec.Struct, frozen=True, kw_only=True):
    what: str
    a: str
    b: str


def _distinct(values: Iterable[object], unit: str = "") -> str | None:
    return ", ".join(sorted({f"{value}{unit}" for value in values if value is not None})) or None


def _cpu_limit(summary: Summary) -> str | None:
    if summary.host is None:
        return None
    return "none" if summary.host.cpu_limit_cores is None else f"{summary.host.cpu_limit_cores:g} cores"


_ASPECTS: dict[str, Callable[[Summary], str | None]] = {
    "GPU model": lambda summary: _distinct(gpu.name for gpu in summary.gpus),
    "GPU count": lambda summary: str(len(summary.gpus)) if summary.gpus else None,
    "driver": lambda summary: _distinct(gpu.driver_version for gpu in summary.gpus),
    "highest SM clock": lambda summary: _distinct((gpu.max_sm_clock_mhz for gpu in summary.gpus), " MHz"),
    "memory clock": lambda summary: _distinct((gpu.memory_clock_mhz for gpu in summary.gpus), " MHz"),
    "power limit": lambda summary: _distinct((round(g.power_limit_w) for g in summary.gpus if g.power_limit_w), " W"),
    "CPU limit": _cpu_limit,
    "image": lambda summary: summary.target.image,
    "node": lambda summary: summary.target.node,
}


def setup_differences(a: Summary, b: Summary) -> tuple[SetupDifference, ...]:
    """What is unknown on either side is not a difference."""
    pairs = [(what, read(a), read(b)) for what, read in _ASPECTS.items()]
    clocks = [min((gpu.sm_clock_mhz for gpu in each.gpus if gpu.sm_clock_mhz), default=0) for each in (a, b)]
    if 0 < min(clocks) < (1 - _CLOCK_NOISE) * max(clocks):
        pairs.insert(3, ("SM clock", f"{clocks[0]} MHz", f"{clocks[1]} MHz"))
    return tuple(
        SetupDifference(what=what, a=one, b=other) for what, one, other in pairs if one and other and one != other
    )
