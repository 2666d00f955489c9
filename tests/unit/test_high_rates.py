"""The overhead limit and the estimate of unseen calls together, on a modelled job."""

import itertools
import random
from typing import NamedTuple

import pytest

from kubectl_gpudebug.agent.overhead.limit import OverheadLimit
from kubectl_gpudebug.agent.overhead.unseen_calls import Tick, UnseenCalls

STEP_S, STEPS_A_TICK = 0.005, 10
ENTRY_S, RETURN_S = 1.1e-6, 0.9e-6
CALIBRATION_ERROR = 1.1  # the agent takes its probes to cost a little more than they do


class Result(NamedTuple):
    made: float
    seen: float
    timed: float
    estimate: tuple
    overhead_pct: float


def trace(bursts, call_s, seconds, *, spins=False, duration_known=True, taken=0.0, slow=1.0, error=CALIBRATION_ERROR):
    """`bursts` are (when, calls). An untraced call takes `call_s` of CPU; between bursts the job sleeps or spins.

    Probes cost `slow` times the usual.
    """
    limit, unseen, due = OverheadLimit(5, 0.0), UnseenCalls(), list(bursts)
    if duration_known:
        limit.ends_at_s = seconds
    left = made = seen = timed = spent_s = 0.0
    for tick in range(round(seconds / STEP_S / STEPS_A_TICK)):
        tracing, timing, calls, cpu_s = limit.tracing, limit.timing, 0.0, 0.0
        probe_s = tracing * slow * (ENTRY_S + timing * RETURN_S)
        for step in range(tick * STEPS_A_TICK, (tick + 1) * STEPS_A_TICK):
            while due and due[0][0] <= step * STEP_S:
                left += due.pop(0)[1]
            done = min(left, STEP_S / (call_s + probe_s))
            left, calls = left - done, calls + done
            cpu_s += STEP_S if spins else done * (call_s + probe_s)
        made, seen, timed = made + calls, seen + calls * tracing, timed + calls * tracing * timing
        spent_s += calls * probe_s
        cost_s, tick_s = calls * probe_s * error, STEP_S * STEPS_A_TICK
        saved_s = calls * slow * RETURN_S * error * (tracing and not timing)
        limit.spend(cost_s, (tick + 1) * tick_s, saved_s, taken)
        times = (0.0, tick_s) if tracing else (tick_s, 0.0)
        unseen.add(Tick(*times, round(calls * tracing), cpu_s, cost_s, limit.burst_began))
        limit.needs_whole_burst = unseen.needs_whole_burst
    estimate = tuple(seen + each for each in unseen.estimate)
    return Result(made, seen, timed, estimate, 100 * spent_s * error / seconds)


def every(period_s, calls, seconds):
    return [(0.5 + period_s * index, calls) for index in range(int((seconds - 0.6) / period_s) + 1)]


def check_estimate(result):
    likely, least, most = result.estimate
    assert likely == pytest.approx(result.made, rel=0.15)
    assert least <= result.made + 100
    assert result.made - 100 <= most
    assert result.overhead_pct < 5.4  # a tick's cost is known only afterwards


@pytest.mark.parametrize("seconds", [16, 60])
@pytest.mark.parametrize("spins", [False, True])
@pytest.mark.parametrize("call_s", [0.05e-6, 2e-6, 5e-6])
@pytest.mark.parametrize(
    ("calls", "period_s"), [(100_000, 3), (200_000, 7), (150_000, 2), (60_000, 0.7), (100_000, 1.3), (20_000, 0.3)]
)
def test_bursts_are_estimated_without_bias(calls, period_s, call_s, spins, seconds):
    check_estimate(trace(every(period_s, calls, seconds), call_s, seconds, spins=spins))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("call_s", [0.05e-6, 4e-6])
def test_bursts_at_uneven_times_are_counted_by_the_jobs_waking(call_s, seed):
    periods_s = iter(lambda chance=random.Random(seed): chance.uniform(1.2, 3), None)  # noqa: B008
    starts_s = itertools.takewhile(lambda at_s: at_s < 29, itertools.accumulate(periods_s, initial=0.5))
    check_estimate(trace([(at_s, 150_000) for at_s in starts_s], call_s, 30))


@pytest.mark.parametrize("seed", range(8))
def test_bursts_of_uneven_sizes_are_estimated_from_cpu_time(seed):
    chance = random.Random(seed)
    bursts = [(0.5 + 2 * index, chance.choice((20_000, 100_000, 250_000))) for index in range(15)]
    check_estimate(trace(bursts, 4e-6, 30))


@pytest.mark.parametrize(("calls", "period_s"), [(600_000, 5), (1_000_000, 9), (10**9, 99)])
def test_long_and_endless_loads_are_estimated_from_cpu_time(calls, period_s):
    check_estimate(trace(every(period_s, calls, 30), 5e-6, 30))


def test_a_job_that_spins_for_its_gpu_is_not_thought_to_be_faster_without_probes():
    unseen = UnseenCalls()
    for tick in range(200):
        traced = tick % 50 < 10
        unseen.add(Tick(0.05 * (not traced), 0.05 * traced, 12_500 * traced, 0.05, 0.015 * traced, waits=True))

    assert unseen.estimate.likely == pytest.approx(160 * 12_500)


@pytest.mark.parametrize("seconds", [15, 22, 60])
@pytest.mark.parametrize("error", [0.87, 1.1])
@pytest.mark.parametrize(("calls", "period_s"), [(200_000, 7), (200_000, 2), (150_000, 1.5)])
def test_cheap_calls_are_estimated_on_a_machine_whose_probes_cost_more(calls, period_s, error, seconds):
    check_estimate(trace(every(period_s, calls, seconds), 0.09e-6, seconds, slow=2.4, error=error))


def test_calls_that_cpu_time_can_measure_get_no_larger_advance():
    def spent_s(call_s):
        return trace([(0.5, 10**9)], call_s, 4, duration_known=False).overhead_pct / 100 * 4

    assert spent_s(3e-6) < 0.05 * 9
    assert 0.05 * 15 < spent_s(0.05e-6) < 0.05 * 18


@pytest.mark.parametrize("error", [0.8, 0.9, 1.1])
def test_the_range_holds_a_burst_too_cheap_and_too_large_to_be_measured(error):
    result = trace(every(5, 1_000_000, 20), 0.04e-6, 20, error=error)

    assert result.estimate[1] <= result.made <= result.estimate[2]


def test_a_job_that_stops_during_a_pause_is_not_thought_to_go_on():
    check_estimate(trace(every(1, 150_000, 6), 1e-6, 30))


def test_bursts_that_turn_into_a_steady_load_are_no_longer_counted_as_bursts():
    check_estimate(trace([*every(2, 100_000, 8), (9, 10**9)], 5e-6, 30))


@pytest.mark.parametrize("duration_known", [False, True])
def test_launches_go_untimed_before_any_goes_uncounted(duration_known):
    most_timed_per_s = 0.05 / (ENTRY_S + RETURN_S) / CALIBRATION_ERROR
    result = trace([(0, 10**9)], 1 / (1.7 * most_timed_per_s) - ENTRY_S, 15, duration_known=duration_known)

    assert result.seen == result.made
    assert 0.01 < result.timed / result.made < 0.1
    assert result.overhead_pct <= 5


@pytest.mark.parametrize(("calls", "period_s"), [(100_000, 3), (200_000, 7)])
def test_bursts_that_fit_the_limit_on_average_are_counted_whole(calls, period_s):
    result = trace(every(period_s, calls, 40), 2e-6, 40, duration_known=False)

    assert result.seen == result.made


def test_a_job_within_the_limit_has_every_launch_timed():
    result = trace(every(0.1, 1500, 15), 10e-6, 15)

    assert result.timed == result.made


def test_what_the_agent_takes_of_the_quota_is_not_there_for_the_probes():
    assert trace([(0, 10**9)], 30e-6, 30, taken=0.035).overhead_pct < 1.6
