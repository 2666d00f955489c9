"""A working GPU runs slower than it could, because of heat or power."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubectl_gpudebug.analysis.catalog.throttle_reasons import LOW_POWER_MODELS, THROTTLE_REASONS
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Severity, Subject
from kubectl_gpudebug.analysis.model.queries import gpu_label
from kubectl_gpudebug.analysis.model.readings import Mean
from kubectl_gpudebug.analysis.model.rule import Kind, Loss, Rule
from kubectl_gpudebug.analysis.model.summary import GpuSummary
from kubectl_gpudebug.analysis.model.timeline import Span
from kubectl_gpudebug.text import units

WORKING_PCT = 10
LEAST_SAMPLES = 4
LEAST_COST_PCT = 5
LEAST_SHARE_WITHOUT_CLOCKS = 0.25
NORMAL_CAPPED_CLOCK = 0.85
LOW_CAPPED_CLOCK = 0.65


@dataclass(frozen=True)
class _Slowdown:
    gpu: GpuSummary
    reason: str
    severity: Severity
    share: float  # of the time that the GPU worked
    clock_mhz: float | None
    cost_pct: float | None


def check(evidence: Evidence) -> Iterator[Finding]:
    slowed = [
        slowdown
        for gpu in evidence.summary.gpus
        for reason in THROTTLE_REASONS
        if reason in (gpu.throttle_reasons or ()) and (slowdown := _measure(gpu, reason, evidence.timeline))
    ]
    if not slowed:
        return
    worst = max(slowed, key=lambda each: (each.severity != "info", each.reason != "power-cap", each.cost_pct or 0))
    gpu = worst.gpu
    cause, fix = THROTTLE_REASONS[worst.reason]
    title = f"{gpu_label(gpu)} is slowed by {cause}"
    if worst.clock_mhz and gpu.max_sm_clock_mhz:
        title += f" to {units.percent(100 * worst.clock_mhz / gpu.max_sm_clock_mhz)} of its top clock"
    lines = [
        f"NVML reported {worst.reason} for {units.percent(100 * worst.share)} of the time that it worked, at "
        f"{units.reading(worst.clock_mhz, ' MHz')} of {units.reading(gpu.max_sm_clock_mhz, ' MHz')}",
        f"{units.reading(gpu.temperature_c, ' °C')}, and {units.reading(gpu.power_w, ' W')} of a limit of "
        f"{units.reading(gpu.power_limit_w, ' W')}",
    ]
    if not gpu.mostly_read:
        lines[0] += f", in the {units.percent(gpu.coverage_pct)} of the trace that its readings cover"
    if others := dict.fromkeys(gpu_label(each.gpu) for each in slowed if each.gpu is not gpu):
        lines.append(f"Also slowed: {', '.join(others)}")
    if worst.severity == "info":
        fix = f"This is usual under heavy load. {fix}"
    yield Finding(
        id=RULE.id,
        severity=worst.severity,
        title=title,
        evidence=tuple(lines),
        fix=fix,
        cost_pct=worst.cost_pct,
        subject=Subject(gpu=gpu.uuid),
        cause=worst.reason,
    )


def _measure(gpu: GpuSummary, reason: str, timeline: Sequence[Span]) -> _Slowdown | None:
    samples = working = slowed = 0
    busy_slowed = 0.0
    clock = Mean()
    for span in timeline:
        if (readings := span.gpus.get(gpu.uuid)) is None:
            continue
        samples += readings.samples
        busy_pct = readings.utilization_pct.value
        if busy_pct is None:  # as on a MIG slice
            busy_pct = 0 if readings.throttled_samples["idle"] else 100
        if busy_pct >= WORKING_PCT:
            count = readings.throttled_samples[reason]
            working += readings.samples
            slowed += count
            busy_slowed += count * busy_pct
            clock.add(readings.sm_clock_mhz.value, count)
    if slowed < LEAST_SAMPLES:
        return None
    share = slowed / working
    if not clock.value or not gpu.max_sm_clock_mhz:
        grave = reason != "power-cap" and share >= LEAST_SHARE_WITHOUT_CLOCKS
        return _Slowdown(gpu, reason, "warning", share, None, None) if grave else None
    speed = clock.value / gpu.max_sm_clock_mhz
    cost_pct = round(busy_slowed / samples * (1 - speed), 1)
    if cost_pct < LEAST_COST_PCT or (reason == "power-cap" and speed >= NORMAL_CAPPED_CLOCK):
        return None
    by_design = LOW_POWER_MODELS.search(gpu.name or "") or "application-clocks" in (gpu.throttle_reasons or ())
    usual = reason == "power-cap" and (speed >= LOW_CAPPED_CLOCK or by_design)
    return _Slowdown(gpu, reason, "info" if usual else "warning", share, clock.value, cost_pct)


RULE = Rule(
    "clock-throttled",
    Kind.SLOWDOWN,
    check,
    counters=("activity",),
    loss=Loss("runs on a GPU that has been slowed", ("busy",)),
)
