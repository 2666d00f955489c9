"""Much of a GPU's load is another tenant's."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.causes.other_tenants import others_load_pct
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Subject
from kubectl_gpudebug.analysis.model.limits import LEAST_DURATION_S
from kubectl_gpudebug.analysis.model.queries import gpu_label
from kubectl_gpudebug.analysis.model.rule import Kind, Loss, Rule
from kubectl_gpudebug.analysis.model.summary import GpuSummary
from kubectl_gpudebug.analysis.rules.slowdowns import sync_bound, transfer_bound
from kubectl_gpudebug.text import units

LEAST_OTHERS_PCT = 25
WORKING_PCT = 10
CONTENDED_PCT = 90


def check(evidence: Evidence) -> Iterator[Finding]:
    summary = evidence.summary
    if summary.duration_s < LEAST_DURATION_S:
        return
    loads = [(load, gpu) for gpu in summary.gpus if (load := others_load_pct(gpu, summary)) >= LEAST_OTHERS_PCT]
    if not loads:
        return
    others_pct, gpu = max(loads, key=lambda each: (_is_contended(each[1]), each[0]))
    who = "this pod" if summary.target.pod else "the target"
    own = "launched nothing" if gpu.own_utilization_pct is None else f"used {units.percent(gpu.own_utilization_pct)}"
    lines = [f"The GPU was busy {units.percent(gpu.utilization_pct)} of the time, and {who} {own}"]
    if gpu.others_memory_bytes:
        lines.append(f"Other processes hold {units.size(gpu.others_memory_bytes)} of its memory")
    fix = (
        "Give the job a GPU or a MIG slice of its own, with no time-slicing, or move the other tenant."
        if _is_contended(gpu)
        else f"Do not read this GPU's utilisation as that of {who}."
    )
    yield Finding(
        id=RULE.id,
        severity="warning" if _is_contended(gpu) else "info",
        title=f"Another tenant keeps {gpu_label(gpu)} busy at least {units.percent(others_pct)} of the time",
        evidence=tuple(lines),
        fix=f"{fix} On the node, nvidia-smi lists the processes on it.",
        subject=Subject(gpu=gpu.uuid),
        cause="other-tenant",
        affected=tuple(Subject(gpu=other.uuid) for _, other in loads if other is not gpu),
    )


def _is_contended(gpu: GpuSummary) -> bool:
    return (gpu.own_utilization_pct or 0) >= WORKING_PCT and (gpu.utilization_pct or 0) >= CONTENDED_PCT


# Syncs and copies wait out the other tenant's turns on the GPU.
RULE = Rule(
    "shared-gpu",
    Kind.SLOWDOWN,
    check,
    supersedes=(sync_bound.RULE.id, transfer_bound.RULE.id),
    counters=("activity",),
    loss=Loss("shares its GPU with another tenant", ("busy",)),
)
