"""Copies from or to unpinned memory, where they cost the GPU time."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.aggregate.staging import staging
from kubectl_gpudebug.analysis.breakdown.losses import Feeder, losing_feeders, pageable_bytes
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.rule import Kind, Loss, Rule
from kubectl_gpudebug.text import units

LEAST_COPYING_PCT = 10.0

_UPLOAD_FIX = (
    "Pin the batches and copy without waiting: DataLoader(pin_memory=True) and .to(device, non_blocking=True)."
)
_DOWNLOAD_FIX = "Read into a pinned buffer: torch.empty(..., pin_memory=True).copy_(result, non_blocking=True)."
_STAGED = "The driver stages such copies through a buffer, which is slower and blocks the calling thread"
_UNSURE = "Memory that was pinned in place looks the same, and the time in these calls does not tell the two apart"


def check(evidence: Evidence) -> Iterator[Finding]:
    for feeder in losing_feeders(evidence.summary, lambda feeder: feeder.pageable_pct, LEAST_COPYING_PCT):
        yield _finding(feeder)


def _finding(feeder: Feeder) -> Finding:
    copies = max(feeder.process.copies or (), key=pageable_bytes)
    uploads = copies.direction == "HtoD"
    share = (
        f"{units.percent(100 * pageable_bytes(copies) / copies.bytes)} of {units.throughput(copies.bytes_per_s)} "
        + ("uploaded comes from" if uploads else "downloaded goes to")
    )
    held_up = f"hold the GPU up {units.percent(feeder.pageable_pct)} of the time"
    fix = _UPLOAD_FIX if uploads else _DOWNLOAD_FIX
    if feeder.measured or staging(copies, feeder.process.calls or ()) == "staged":
        proof = "" if feeder.measured else ", to judge by its addresses and by asynchronous copies that block"
        evidence = (f"{share} pageable memory{proof}", _STAGED)
        title = f"Copies of unpinned memory {held_up}"
        return feeder.finding(RULE.id, title, evidence, fix, feeder.pageable_pct, cause="pageable-memory")
    evidence = (f"{share} memory that looks pageable by its addresses", _UNSURE)
    title = f"Copies of memory that may be unpinned {held_up}"
    fix = f"If the program calls cudaHostRegister on it, ignore this. If not: {fix}"
    return feeder.finding(RULE.id, title, evidence, fix, feeder.pageable_pct, cause=None)


RULE = Rule(
    "pageable-copies",
    Kind.SLOWDOWN,
    check,
    counters=("link",),
    loss=Loss(
        "loses more time to copies of pageable memory",
        ("between-calls", "busy"),
        by_cause={None: "loses more time to copies of memory that may be pageable"},
    ),
)
