"""A working job's GPU memory keeps rising."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from kubectl_gpudebug.analysis.aggregate.gpu_sharing import SMALLEST_TENANT_BYTES
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Severity, Subject
from kubectl_gpudebug.analysis.model.queries import gpu_label
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.analysis.model.summary import GpuSummary
from kubectl_gpudebug.analysis.model.timeline import GpuSpan, Span, length_s
from kubectl_gpudebug.text import units

PARTS = 5
LEAST_LATE_SPANS = 30
LEAST_GROWTH_BYTES = 64 << 20
LEAST_RISE_SHARE = 0.3  # of the mean rise from one part to the next
WORKING_LAUNCHES_PER_S = 20
WORKING_PCT = 30
START_UP_S = 300
WARN_WITHIN_S = 24 * 3600
CRITICAL_WITHIN_S = 600
SURE_AFTER_S = 60

_FIX = (
    "Look for tensors that outlive their step, such as a list of losses or outputs without .item() or .detach(). "
    "torch.cuda.memory._record_memory_history() shows where they were allocated."
)


def check(evidence: Evidence) -> Iterator[Finding]:
    # The first quarter is left out, since a job that has just started is still filling its caches.
    quarter = len(evidence.timeline) // 4
    windows = [evidence.timeline[quarter:]]
    if quarter >= LEAST_LATE_SPANS:  # for a leak that began during a long trace
        windows.append(evidence.timeline[-quarter:])
    for spans in windows:
        if leaks := [leak for gpu in evidence.summary.gpus if (leak := _leak(gpu, spans, evidence))]:
            yield min(leaks, key=lambda leak: leak[0])[1]
            return


def _leak(gpu: GpuSummary, spans: Sequence[Span], evidence: Evidence) -> tuple[float, Finding] | None:
    """The seconds until the GPU is full, and the finding."""
    read = [at for at, span in enumerate(spans) if span.gpus.get(gpu.uuid, GpuSpan()).memory_used_bytes.weight]
    if len(read) < PARTS or not gpu.memory_total_bytes or gpu.memory_used_bytes is None:
        return None
    places = [read[len(read) * part // PARTS : len(read) * (part + 1) // PARTS] for part in range(PARTS)]
    parts = [[spans[at] for at in part] for part in places]
    # Floors, because use within a step goes up and down.
    floors = [min(span.gpus[gpu.uuid].memory_used_bytes.value or 0 for span in part) for part in parts]
    growth = floors[-1] - floors[0]
    rises = [after - before for before, after in pairwise(floors)]
    if growth < LEAST_GROWTH_BYTES or min(rises) < LEAST_RISE_SHARE * growth / len(rises):
        return None
    if not all(_is_working(part, gpu) for part in parts) or not _is_ours(spans[read[0] :], gpu, growth):
        return None
    # The time without readings counts, since memory grew in it too.
    lengths_s = [max(1e-9, length_s(spans[part[0] : later[0]])) for part, later in pairwise(places)]
    bytes_per_s = median(rise / part_s for rise, part_s in zip(rises, lengths_s, strict=True))
    full_in_s = max(0, gpu.memory_total_bytes - gpu.memory_used_bytes) / bytes_per_s
    watched_s = sum(lengths_s)
    lines = [
        f"It rose steadily by {units.size(growth)} in {units.period(watched_s)} while the job worked, to "
        f"{units.memory(gpu.memory_used_bytes, gpu.memory_total_bytes)}"
    ]
    users = (each for each in evidence.summary.processes if gpu.uuid in (each.gpu_uuids or (gpu.uuid,)))
    sites = [site for each in users if each.python for site in each.python.allocations]
    if site := max(sites, key=lambda site: site.samples, default=None):
        lines.append(f"GPU memory was being allocated at {site.quoted} ({units.counted(site.samples, 'sample')})")
    severity: Severity = "warning" if full_in_s < WARN_WITHIN_S else "info"
    history = evidence.summary.history
    if history and history.running_s is not None and history.running_s + evidence.summary.duration_s < START_UP_S:
        lines.append(f"The container had run for only {units.period(history.running_s)}, so it may be warming up")
    elif watched_s >= SURE_AFTER_S and full_in_s < CRITICAL_WITHIN_S:
        severity = "critical"
    if watched_s < SURE_AFTER_S:
        lines.append("A cache that is still filling looks the same; a trace of a few minutes tells them apart")
    title = (
        f"The memory of {gpu_label(gpu)} grows by {units.size(bytes_per_s * 60)} a minute, "
        f"and would be full in about {units.period(full_in_s)}"
    )
    return full_in_s, Finding(
        id=RULE.id,
        severity=severity,
        title=title,
        evidence=tuple(lines),
        fix=_FIX,
        subject=Subject(gpu=gpu.uuid),
        place=site.quoted if site else None,
    )


def _is_working(part: Sequence[Span], gpu: GpuSummary) -> bool:
    """Loading weights and capturing graphs also take memory steadily, but they come to an end."""
    if any(span.calls["capture"] for span in part):
        return False
    launches = sum(span.launches for span in part)
    traced_s = sum(span.traced_s for span in part)
    busy_pct = median(span.gpus[gpu.uuid].utilization_pct.value or 0 for span in part)
    return busy_pct >= WORKING_PCT or launches > WORKING_LAUNCHES_PER_S * traced_s


def _is_ours(spans: Sequence[Span], gpu: GpuSummary, growth: float) -> bool:
    alone = gpu.others_memory_bytes is not None and gpu.others_memory_bytes < min(SMALLEST_TENANT_BYTES, growth / 4)
    return alone or sum(span.allocated_bytes / span.coverage for span in spans if span.coverage) >= growth / 2


RULE = Rule("memory-growth", Kind.RISK, check)
