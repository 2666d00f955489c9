"""The target works on some of its GPUs, and has never touched the others."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Subject
from kubectl_gpudebug.analysis.model.limits import LEAST_DURATION_S
from kubectl_gpudebug.analysis.model.queries import gpu_label
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.analysis.model.summary import GpuSummary
from kubectl_gpudebug.text import units

MOST_RESERVED_SHARE = 0.02  # of its memory: the driver keeps a little of an empty GPU


def check(evidence: Evidence) -> Iterator[Finding]:
    summary = evidence.summary
    used = {uuid for process in summary.processes for uuid in process.gpu_uuids or ()}
    unused = [gpu for gpu in summary.gpus if gpu.uuid not in used and _is_empty(gpu)]
    if summary.duration_s < LEAST_DURATION_S or not summary.calls or not 0 < len(unused) < len(summary.gpus):
        return
    working = len(summary.gpus) - len(unused)
    yield Finding(
        id=RULE.id,
        severity="info",
        title=f"The job uses only {working} of its {units.counted(len(summary.gpus), 'GPU')}",
        evidence=(f"No load, no process and next to no memory in use on {', '.join(map(gpu_label, unused))}",),
        fix="Spread the work (torchrun --nproc-per-node, or a server's tensor-parallel size), check "
        f"CUDA_VISIBLE_DEVICES, or lower the nvidia.com/gpu limit to {working}.",
        subject=Subject(gpu=unused[0].uuid),
        affected=tuple(Subject(gpu=gpu.uuid) for gpu in unused[1:]),
    )


def _is_empty(gpu: GpuSummary) -> bool:
    if gpu.memory_peak_bytes is None or not gpu.memory_total_bytes:
        return False
    return gpu.whole_utilization_pct == 0 and gpu.memory_peak_bytes <= MOST_RESERVED_SHARE * gpu.memory_total_bytes


RULE = Rule("unused-gpu", Kind.RISK, check)
