"""Thousands of small kernels, with gaps between them."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.breakdown.losses import Feeder, worst_feeder
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.text import units

LEAST_IDLE_PCT = 15.0
LEAST_LAUNCHES_PER_S = 500


def check(evidence: Evidence) -> Iterator[Finding]:
    feeder = worst_feeder(evidence.summary, _cost_pct, LEAST_IDLE_PCT)
    if feeder is None:
        return
    launches_per_s, pace = feeder.rate("launch"), feeder.pace
    kernel_ns = (pace.time.gpu_busy_pct or 0) / 100 * 1e9 / launches_per_s
    lines = [f"{units.rate(launches_per_s)} launches a second"]
    if pace.steps_per_s:
        lines[0] += f", {units.rate(launches_per_s / pace.steps_per_s)} in each step"
    if kernel_ns and not feeder.rate("graph"):
        lines[0] += f"; a kernel runs for an estimated {units.duration(kernel_ns)} on average"
    if pace.threads:
        thread = pace.threads[0]
        lines.append(
            f"The busiest thread spends {units.percent(thread.launch_pct)} of its time in launches and "
            f"{units.percent(thread.outside_pct)} outside CUDA, so the GPU's queue runs dry"
        )
    finding = Finding(
        id=RULE.id,
        severity="warning",
        title=feeder.titled(f"The GPU waits for the next launch {units.percent(feeder.launch_pct)} of the time"),
        evidence=tuple(lines),
        fix="Give each launch more work with a larger batch, or launch less: "
        'torch.compile(mode="reduce-overhead"), CUDA graphs, a fused optimizer.',
        cost_pct=round(feeder.launch_pct, 1),
    )
    yield feeder.noting_cpu_waits(finding, evidence.summary.host)


def _cost_pct(feeder: Feeder) -> float:
    return feeder.launch_pct if feeder.rate("launch") >= LEAST_LAUNCHES_PER_S and not feeder.decodes else 0.0


RULE = Rule("launch-bound", Kind.SLOWDOWN, check)
