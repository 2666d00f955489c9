"""Frequent syncs and tiny reads empty the GPU's queue."""

from collections.abc import Iterator

from msgspec.structs import replace

from kubectl_gpudebug.analysis.breakdown.losses import Feeder, losing_feeders
from kubectl_gpudebug.analysis.causes.framework import framework_of
from kubectl_gpudebug.analysis.causes.serving import decodes
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.rule import Kind, Loss, Rule
from kubectl_gpudebug.text import units

LEAST_IDLE_PCT = 15.0


def check(evidence: Evidence) -> Iterator[Finding]:
    for feeder in losing_feeders(evidence.summary, _cost_pct, LEAST_IDLE_PCT):
        yield _finding(feeder)


def _finding(feeder: Feeder) -> Finding:
    launches_per_sync = feeder.rate("launch", "graph") / feeder.syncs_per_s
    often = f"{units.rate(feeder.syncs_per_s)} syncs a second, with {units.rate(launches_per_sync)} launches for each"
    python, native = feeder.process.python, framework_of(feeder.process) == "native"
    if place := python.syncs[0].quoted if python and python.syncs else None:
        often += f"; the thread was in {place}"
    lines = [often]
    reads = feeder.tiny_reads
    if reads and (reads.per_s or 0) >= feeder.syncs_per_s / 4:
        lines.append(
            f"{units.rate(reads.per_s)} reads a second from the GPU, of {units.size(reads.bytes / reads.count)}"
        )
        reading = "the copies" if native else ".item(), .cpu(), print() and `if tensor`"
        fix = f"Keep values on the GPU and read them every so many steps: take {reading} out of the loop."
        cause = "reads"
    else:
        fix = "Take synchronize() out of the loop, and check that CUDA_LAUNCH_BLOCKING is not set."
        cause = "syncs"
    title = f"Frequent syncs leave the GPU idle {units.percent(feeder.sync_pct)} of the time"
    return replace(feeder.finding(RULE.id, title, lines, fix, feeder.sync_pct, cause), place=place)


def _cost_pct(feeder: Feeder) -> float:
    return feeder.sync_pct if feeder.rate("launch", "graph") and not decodes(feeder.process) else 0.0


RULE = Rule(
    "sync-bound",
    Kind.SLOWDOWN,
    check,
    counters=("activity",),
    loss=Loss("loses more time to syncs", ("between-calls",)),
)
