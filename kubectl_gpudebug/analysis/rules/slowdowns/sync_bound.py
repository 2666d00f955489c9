"""Frequent syncs and tiny reads empty the GPU's queue."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.breakdown.losses import Feeder, worst_feeder
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.text import units

LEAST_IDLE_PCT = 15.0


def check(evidence: Evidence) -> Iterator[Finding]:
    feeder = worst_feeder(evidence.summary, _cost_pct, LEAST_IDLE_PCT)
    if feeder is None:
        return
    launches_per_sync = feeder.rate("launch", "graph") / feeder.syncs_per_s
    often = f"{units.rate(feeder.syncs_per_s)} syncs a second, with {units.rate(launches_per_sync)} launches for each"
    if (python := feeder.process.python) and python.syncs:
        often += f"; the thread was in {python.syncs[0].place}"
    lines = [often]
    reads = feeder.tiny_reads
    if reads and (reads.per_s or 0) >= feeder.syncs_per_s / 4:
        lines.append(
            f"{units.rate(reads.per_s)} reads a second from the GPU, of {units.size(reads.bytes / reads.count)}"
        )
        fix = "Keep values on the GPU and read them every so many steps: take .item(), .cpu(), print() and `if tensor`"
        fix += " out of the loop."
    else:
        fix = "Take synchronize() out of the loop, and check that CUDA_LAUNCH_BLOCKING is not set."
    yield Finding(
        id=RULE.id,
        severity="warning",
        title=feeder.titled(f"Frequent syncs leave the GPU idle {units.percent(feeder.sync_pct)} of the time"),
        evidence=tuple(lines),
        fix=fix,
        cost_pct=round(feeder.sync_pct, 1),
    )


def _cost_pct(feeder: Feeder) -> float:
    return feeder.sync_pct if feeder.rate("launch", "graph") and not feeder.decodes else 0.0


RULE = Rule("sync-bound", Kind.SLOWDOWN, check)
