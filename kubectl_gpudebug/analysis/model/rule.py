"""What a rule is."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding


class Kind(IntEnum):
    """Among findings of one severity, the order. Slowdowns then go by what they cost."""

    FAULT = 0
    SLOWDOWN = 1
    RISK = 2


CounterTopic = Literal["activity", "link", "faults"]
TimePart = Literal["stalls", "between-calls", "busy"]


@dataclass(frozen=True)
class Loss:
    """How `compare` uses a finding that the slower side has."""

    headline: str  # follows that side's name
    parts: tuple[TimePart, ...] = ()  # the parts of the time split that it can account for
    symptom: bool = False  # it accounts for a part only if no other finding does
    stopped: bool = False  # the side makes no progress at all
    by_cause: Mapping[str | None, str] = field(default_factory=dict)  # headlines for particular causes


@dataclass(frozen=True)
class Rule:
    """All that the rest of the program knows about a finding."""

    id: str
    kind: Kind
    check: Callable[[Evidence], Iterable[Finding]]
    supersedes: tuple[str, ...] = ()  # findings that, on the same subject, are only symptoms of this one
    excuses: bool = False  # even as mere information, its known cause shows that those symptoms are harmless
    security: bool = False  # the target may be hostile
    counters: tuple[CounterTopic, ...] = ()  # DCGM's counters that are quoted as evidence
    loss: Loss | None = None

    @property
    def category(self) -> str:
        return "security" if self.security else self.kind.name.lower()
