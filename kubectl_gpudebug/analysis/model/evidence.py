"""What a rule is given."""

from dataclasses import dataclass

from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.model.timeline import Span
from kubectl_gpudebug.records.security import Baseline, Sightings


@dataclass(frozen=True)
class Evidence:
    summary: Summary  # with no verdict yet
    timeline: tuple[Span, ...] = ()
    baseline: Baseline | None = None
    sightings: Sightings | None = None
