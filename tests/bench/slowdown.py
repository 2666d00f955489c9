"""A launch-bound simulated job under default flags, against the same job untraced"""

from statistics import mean, median

from kubectl_gpudebug.records.totals import Interval
from tests.bench.measure import Measure
from tests.gpusim.workload import LaunchLoop
from tests.probes.tracing import Trace

TURNS = 7  # on a shared host, single turns differ by several points


def slowdown_pct(rate, traced_s):
    """Measured and reported, each the median of the turns. A turn is traced between two untraced seconds."""
    measured, reported = [], []
    with LaunchLoop(rate=rate, seconds=1) as loop:
        for _ in range(TURNS):
            before = loop.round()
            with Trace(loop.pid, max_overhead_pct=5.0, keep_events=False) as trace:
                rounds = [loop.round() for _ in range(traced_s)]
            untraced_rate = mean(1 / each["wall_ns_per_call"] for each in (before, loop.round()))
            measured.append(100 * (untraced_rate / mean(1 / each["wall_ns_per_call"] for each in rounds) - 1))
            reported.append(trace.summary.tracer.overhead_pct)
    return median(measured), median(reported), trace.summary.tracer.coverage_pct


def agent_use():
    """Over the first tenth of a run and over its last."""
    with LaunchLoop(rate=20_000, seconds=50) as loop, Trace(loop.pid, max_overhead_pct=5.0, keep_events=False) as trace:
        loop.round()
    intervals = trace.all(Interval)[1:-1]
    cpu_pct = 100 * sum(each.agent_cpu_ns for each in intervals) / (intervals[-1].end_ns - intervals[0].start_ns)
    early_mb, late_mb = (
        max(each.agent_memory_bytes for each in part) / 1e6 for part in (intervals[: len(intervals) // 10], intervals)
    )
    return cpu_pct, early_mb, late_mb


def measures():
    measured, reported, coverage = slowdown_pct(20_000, 4)
    yield Measure("slowdown at 20,000 calls a second", measured, "%", 5, f"coverage {coverage:.0f}%")
    error = abs(reported - measured) / measured
    yield Measure("  error of the reported overhead", error, "x", 0.33, f"reported {reported:.2f}%")
    measured, reported, coverage = slowdown_pct(200_000, 12)
    basis = f"coverage {coverage:.0f}%, reported {reported:.2f}%"
    yield Measure("slowdown at 200,000 calls a second", measured, "%", 7, basis)

    cpu_pct, early_mb, late_mb = agent_use()
    yield Measure("agent at 20,000 calls a second, share of a core", cpu_pct, "%", 5)
    yield Measure("  its anonymous memory after 50 s", late_mb, "MB", 100)
    yield Measure("  against that after 5 s", late_mb / early_mb, "x", 1.05, f"{early_mb:.1f} MB")

    with LaunchLoop(threads=2, count=1_000_000) as loop, Trace(loop.pid, keep_events=False) as trace:
        made = loop.round()["calls"]
    missed = abs(made - trace.calls["cuLaunchKernel"])
    yield Measure("calls miscounted at full speed on two threads, --max-overhead 100", missed, "", 0, f"of {made:,}")
