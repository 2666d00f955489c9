"""A GPU's memory is nearly full. That is a fault only if the job is struggling, since allocators fill it on purpose."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.aggregate.gpu_sharing import SMALLEST_TENANT_BYTES
from kubectl_gpudebug.analysis.causes.failed_allocations import REPEATED_FAILURES, shortage
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Subject
from kubectl_gpudebug.analysis.model.queries import fullest, gpu_label, peak_pct
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.text import units

FULL_WITH_FAILURES_PCT = 85
FULL_PCT = 97


def check(evidence: Evidence) -> Iterator[Finding]:
    summary = evidence.summary
    if (gpu := fullest(summary.gpus)) is None:
        return
    short = shortage(summary)
    struggling = short.failures >= REPEATED_FAILURES and not short.on_host
    if peak_pct(gpu) < (FULL_WITH_FAILURES_PCT if struggling else FULL_PCT):
        return
    free_bytes = max(0, (gpu.memory_total_bytes or 0) - (gpu.memory_peak_bytes or 0))
    lines = [f"{units.size(free_bytes)} of {units.size(gpu.memory_total_bytes)} was free at the peak"]
    if struggling:
        retried = "; each time the allocator must free its cache, which stalls the GPU" if short.retried else ""
        lines.append(f"{units.counted(short.failures, 'allocation')} failed{retried}")
        fix = "Lower the batch size, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True against fragmentation."
    else:
        failures = "Whether allocations fail is unknown" if summary.errors is None else "Allocations are not failing"
        lines.append(f"{failures}; a caching allocator may have room inside what it holds")
        fix = "Nothing, while the load stays the same. Leave more room before raising the batch size or input length."
    if (gpu.others_memory_bytes or 0) >= SMALLEST_TENANT_BYTES:
        lines.append(f"Other tenants hold {units.size(gpu.others_memory_bytes)} of it")
    yield Finding(
        id=RULE.id,
        severity="warning" if struggling else "info",
        title=f"The memory of {gpu_label(gpu)} is {units.percent(peak_pct(gpu))} full",
        evidence=tuple(lines),
        fix=fix,
        subject=Subject(gpu=gpu.uuid),
    )


RULE = Rule("memory-pressure", Kind.RISK, check)
