"""What a rule is given, and what a rule is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum

from kubectl_gpudebug.analysis.summary import Finding, Summary
from kubectl_gpudebug.analysis.timeline import Span
from kubectl_gpudebug.records.security import Baseline, Sightings


@dataclass(frozen=True)
class Evidence:
    summary: Summary  # with no verdict yet
    timeline: tuple[Span, ...] = ()
    baseline: Baseline | None = None
    sightings: Sightings | None = None


class Kind(IntEnum):
    """Among findings of one severity, the order. Slowdowns then go by what they cost."""

    FAULT = 0
    SLOWDOWN = 1
    RISK = 2


@dataclass(frozen=True)
class Rule:
    id: str
    kind: Kind
    check: Callable[[Evidence], Iterable[Finding]]
    supersedes: tuple[str, ...] = ()  # findings that are only symptoms of this one
    excuses: bool = False  # even as mere information, it shows that those symptoms are harmless
