"""Counts and estimates above the overhead limit, under default flags"""

import itertools
import random
import time
from statistics import median

from tests.bench.measure import Measure
from tests.gpusim.workload import LaunchLoop
from tests.probes.tracing import Trace

LIMIT_PCT, TRACE_S = 5.0, 22
# Calls in a burst, seconds from one to the next, and the rate within one (0 is as fast as they go).
BURSTS = (
    (100_000, 3, 0),
    (200_000, 7, 0),
    (200_000, 2, 0),
    (60_000, 0.7, 0),
    (150_000, (1, 3), 0),
    (100_000, 1.3, 200_000),
    (600_000, 5, 200_000),
)


def burst_estimate(count, period, rate):
    periods_s = iter(lambda: random.uniform(*period), None) if isinstance(period, tuple) else itertools.repeat(period)
    with (
        LaunchLoop(count=count, rate=rate) as loop,
        Trace(loop.pid, max_overhead_pct=LIMIT_PCT, keep_events=False) as trace,
    ):
        began_s, made = time.monotonic(), 0
        for at_s in itertools.takewhile(lambda at_s: at_s < TRACE_S, itertools.accumulate(periods_s, initial=0.5)):
            time.sleep(max(0, began_s + at_s - time.monotonic()))
            made += loop.round()["calls"]
        time.sleep(max(0.2, began_s + TRACE_S - time.monotonic()))
    (call,), tracer = trace.summary.calls, trace.summary.tracer
    estimate = call.estimated_count or call.count
    low, high = call.estimated_count_range or (estimate, estimate)
    every = "{} to {}".format(*period) if isinstance(period, tuple) else period
    what = f"error for {count:,} calls every {every} s" + f", at {rate:,} a second" * bool(rate)
    basis = f"range {low / made:.2f} to {high / made:.2f}, coverage {tracer.coverage_pct:.0f}%"
    return Measure(what, 100 * abs(estimate / made - 1), "%", 15, f"{basis}, overhead {tracer.overhead_pct:.1f}%")


def timed_call_ns():
    """What the agent charges for a call with both probes."""
    with LaunchLoop(rate=20_000, seconds=1) as loop, Trace(loop.pid, keep_events=False) as trace:
        calls = loop.round()["calls"]
    return trace.summary.tracer.overhead_pct / 100 * trace.summary.duration_s * 1e9 / calls


def beyond_timing_every_launch():
    most_timed_per_s = LIMIT_PCT / 100 / median(timed_call_ns() for _ in range(5)) * 1e9
    turns = []
    with LaunchLoop(rate=1.7 * most_timed_per_s / (1 - LIMIT_PCT / 100), seconds=1) as loop:
        for _ in range(5):
            before_ns = loop.round()["wall_ns_per_call"]
            with Trace(loop.pid, max_overhead_pct=LIMIT_PCT, keep_events=False) as trace:
                rounds = [loop.round() for _ in range(10)]
            bare_ns = (before_ns + loop.round()["wall_ns_per_call"]) / 2
            made = sum(each["calls"] for each in rounds)
            traced_ns = sum(each["wall_ns_per_call"] * each["calls"] for each in rounds) / made
            tracer = trace.summary.tracer
            turns.append((100 - tracer.coverage_pct, 100 * (1 - bare_ns / traced_ns), tracer.overhead_pct, made / 10))
    uncovered_pct, lost_pct, reported_pct, per_s = map(median, zip(*turns, strict=True))
    basis = f"{per_s:,.0f} calls a second, {per_s / most_timed_per_s:.2f} times"
    yield Measure("time not covered at 1.7 times the rate that can all be timed", uncovered_pct, "%", 0, basis)
    yield Measure("  throughput lost", lost_pct, "%", LIMIT_PCT, f"reported {reported_pct:.2f}%")


def measures():
    yield from beyond_timing_every_launch()
    yield from itertools.starmap(burst_estimate, BURSTS)
