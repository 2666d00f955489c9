"""Memory is allocated and freed in the hot loop, through calls that block."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.catalog.cuda_functions import function_named
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.queries import (
    operation_rate,
    scaled_per_s,
    subject_of,
    time_in_pct,
    utilizations_pct,
)
from kubectl_gpudebug.analysis.model.rule import Kind, Loss, Rule
from kubectl_gpudebug.analysis.model.summary import ProcessSummary
from kubectl_gpudebug.text import units

LEAST_PER_S = 5
LEAST_TIME_PCT = 10
LEAST_PER_S_UNTIMED = 100
LEAST_SPANS = 3
BUSY_PCT = 90

_DEVICE_FIX = (
    "Allocate once and reuse the buffers, or use cudaMallocAsync. In PyTorch, take torch.cuda.empty_cache() out of "
    "the loop and leave PYTORCH_NO_CUDA_MEMORY_CACHING unset."
)
_HOST_FIX = "Pin the staging buffers once and reuse them, rather than pinning and releasing one for each batch."


def check(evidence: Evidence) -> Iterator[Finding]:
    measured = evidence.summary.time.measured
    working = [span for span in evidence.timeline if span.launches]
    # One flush of a cache frees hundreds of blocks, but only once.
    freeing = sum(bool(span.calls["free"]) for span in evidence.timeline if span.launches or measured)
    if freeing < max(LEAST_SPANS, 0 if measured else len(working) / 3):  # a profile's spans are shorter than its steps
        return
    yield from filter(None, (_churn(process, evidence) for process in evidence.summary.processes))


def _churn(process: ProcessSummary, evidence: Evidence) -> Finding | None:
    of_memory = (call for call in process.calls or () if call.operation in ("alloc", "free"))
    calls = [call for call in of_memory if not function_named(call.api).queued]
    per_s = min(operation_rate(calls, "alloc"), operation_rate(calls, "free"))
    timed = all(call.total_ns is not None for call in calls)
    time_pct = time_in_pct(calls)
    if per_s < LEAST_PER_S or (time_pct < LEAST_TIME_PCT if timed else per_s < LEAST_PER_S_UNTIMED):
        return None
    # A free waits for the queued kernels, which costs nothing while the GPU has work.
    busy_pct = process.pace.time.gpu_busy_pct if process.pace else None
    if busy_pct is None:
        busy_pct = min(utilizations_pct(process, evidence.summary), default=None)
    calls.sort(key=lambda call: (-scaled_per_s(call, call.total_ns), -call.count))
    lines = [
        f"{call.api}: {units.rate(call.per_s)} a second"
        + (f", typically {units.duration(call.p50_ns)} each" if call.p50_ns is not None else "")
        for call in calls[:2]
    ]
    lines.append(f"Each free waits for the GPU to finish its queue; the GPU was busy {units.percent(busy_pct)}")
    took = f", which takes {units.percent(time_pct)} of the time" if timed else ""
    on_host = function_named(calls[0].api).on_host
    whose = f" ({subject_of(process).label})" if sum(bool(p.calls) for p in evidence.summary.processes) > 1 else ""
    return Finding(
        id=RULE.id,
        severity="info" if (busy_pct or 0) >= BUSY_PCT else "warning",
        title=f"Memory is allocated and freed {units.rate(per_s)} times a second{took}{whose}",
        evidence=tuple(lines),
        fix=_HOST_FIX if on_host else _DEVICE_FIX,
        cost_pct=round(min(time_pct, 100 - (busy_pct or 0)), 1) if timed else None,
        subject=subject_of(process),
        cause="pinning" if on_host else "allocations",
    )


RULE = Rule("alloc-churn", Kind.SLOWDOWN, check, loss=Loss("allocates memory in its hot loop", ("between-calls",)))
