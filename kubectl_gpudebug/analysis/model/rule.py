"""What a rule is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum

from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding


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
