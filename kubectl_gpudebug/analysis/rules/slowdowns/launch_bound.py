"""Thousands of small kernels, with gaps between them."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.breakdown.losses import Feeder, losing_feeders
from kubectl_gpudebug.analysis.causes.serving import decodes
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.rule import Kind, Loss, Rule
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.text import units

LEAST_IDLE_PCT = 15.0
LEAST_LAUNCHES_PER_S = 500


def check(evidence: Evidence) -> Iterator[Finding]:
    for feeder in losing_feeders(evidence.summary, _cost_pct, LEAST_IDLE_PCT):
        yield _finding(feeder, evidence.summary)


def _finding(feeder: Feeder, summary: Summary) -> Finding:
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
    title = f"The GPU waits for the next launch {units.percent(feeder.launch_pct)} of the time"
    fix = "Give each launch more work with a larger batch, or launch less: "
    fix += 'torch.compile(mode="reduce-overhead"), CUDA graphs, a fused optimizer.'
    return feeder.noting_cpu_waits(
        feeder.finding(RULE.id, title, lines, fix, feeder.launch_pct, "launches"), summary.host
    )


def _cost_pct(feeder: Feeder) -> float:
    return feeder.launch_pct if feeder.rate("launch") >= LEAST_LAUNCHES_PER_S and not decodes(feeder.process) else 0.0


RULE = Rule(
    "launch-bound",
    Kind.SLOWDOWN,
    check,
    counters=("activity",),
    loss=Loss("loses more time between launches", ("between-calls",), symptom=True),
)
