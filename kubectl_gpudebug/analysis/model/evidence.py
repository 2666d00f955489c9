"""What a rule is given."""

from dataclasses import dataclass
from typing import TypeVar

from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.model.timeline import Span
from kubectl_gpudebug.records.base import Fact, latest

_Fact = TypeVar("_Fact", bound=Fact)


@dataclass(frozen=True)
class Evidence:
    summary: Summary  # with no verdict yet
    timeline: tuple[Span, ...] = ()
    facts: tuple[Fact, ...] = ()  # the latest of each type
    after_warm_up: "Evidence | None" = None  # if enough follows it

    def latest(self, kind: type[_Fact]) -> _Fact | None:
        return latest(self.facts, kind)
