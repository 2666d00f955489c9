"""Copies from or to unpinned memory, where they cost the GPU time."""

from collections.abc import Iterator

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


def check(evidence: Evidence) -> Iterator[Finding]:
    for feeder in losing_feeders(evidence.summary, lambda feeder: feeder.pageable_pct, LEAST_COPYING_PCT):
        yield _finding(feeder)


def _finding(feeder: Feeder) -> Finding:
    copies = max(feeder.process.copies or (), key=pageable_bytes)
    uploads = copies.direction == "HtoD"
    return feeder.finding(
        RULE.id,
        f"Copies of unpinned memory hold the GPU up {units.percent(feeder.pageable_pct)} of the time",
        evidence=(
            f"{units.percent(100 * pageable_bytes(copies) / copies.bytes)} of {units.throughput(copies.bytes_per_s)} "
            f"{'uploaded comes from' if uploads else 'downloaded goes to'} pageable memory"
            + ("" if feeder.measured else ", to judge by its addresses"),
            "The driver stages such copies through a buffer, which is slower and blocks the calling thread",
        ),
        fix=_UPLOAD_FIX if uploads else _DOWNLOAD_FIX,
        cost_pct=feeder.pageable_pct,
        cause="pageable-memory",
    )


RULE = Rule(
    "pageable-copies",
    Kind.SLOWDOWN,
    check,
    counters=("link",),
    loss=Loss("loses more time to copies of pageable memory", ("between-calls", "busy")),
)
