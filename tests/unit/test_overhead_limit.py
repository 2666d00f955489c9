import pytest

from kubectl_gpudebug.agent.overhead.limit import OverheadLimit
from kubectl_gpudebug.agent.overhead.runtime_sampling import RuntimeSampling
from kubectl_gpudebug.agent.totals import classify_copy

TICK_S = 0.05


def simulate(limit_pct, cost_share, seconds=600):
    """The overhead and the coverage in percent, for probes that take `cost_share` of the time while attached."""
    limit = OverheadLimit(limit_pct, 0.0)
    traced_ticks = 0
    for tick in range(1, int(seconds / TICK_S) + 1):
        traced_ticks += limit.tracing
        limit.spend(limit.tracing * cost_share * TICK_S, tick * TICK_S)
    coverage = traced_ticks * TICK_S / seconds
    return 100 * coverage * cost_share, 100 * coverage


@pytest.mark.parametrize(("limit_pct", "cost_share"), [(5, 0.06), (5, 0.4), (5, 0.95), (1, 0.04), (1, 0.9)])
def test_windows_use_most_of_the_budget_and_leave_room_for_their_own_cost(limit_pct, cost_share):
    assert 0.75 * limit_pct < simulate(limit_pct, cost_share)[0] < 0.92 * limit_pct


@pytest.mark.parametrize("seconds", [2, 3, 4, 6, 15])
@pytest.mark.parametrize(("limit_pct", "cost_share"), [(5, 0.074), (5, 0.4), (1, 0.04)])
def test_a_short_trace_keeps_to_the_limit_too(limit_pct, cost_share, seconds):
    last_tick_pct = 100 * cost_share * TICK_S / seconds
    assert limit_pct / 2 <= simulate(limit_pct, cost_share, seconds)[0] <= limit_pct + last_tick_pct + 1e-9


@pytest.mark.parametrize(("limit_pct", "cost_share"), [(5, 0.049), (100, 2.0)])
def test_within_the_limit_there_is_no_pause(limit_pct, cost_share):
    assert simulate(limit_pct, cost_share)[1] == pytest.approx(100)


def test_a_short_burst_is_paid_from_unused_budget():
    assert simulate(5, 0.9, seconds=0.1)[1] == pytest.approx(100)


def test_a_job_within_the_limit_is_traced_without_pause_again_after_a_burst():
    limit = OverheadLimit(5, 0.0)
    tracing = []
    for tick in range(1, 1200):
        cost_share = 0.9 if 400 <= tick < 403 else 0.045
        limit.spend(limit.tracing * cost_share * TICK_S, tick * TICK_S)
        tracing.append(limit.tracing)
    assert not all(tracing)
    assert all(tracing[500:])


def watched_share(*, calls_seen, names_wanted):
    schedule = RuntimeSampling()
    ticks = []
    for tick in range(12_000):
        schedule.advance(tick * TICK_S, calls_seen=calls_seen, names_wanted=names_wanted)
        ticks.append(schedule.watching)
    return sum(ticks) / len(ticks)


@pytest.mark.parametrize("names_wanted", [False, True])
def test_the_runtime_is_watched_now_and_then_but_rarely(names_wanted):
    assert 0.01 < watched_share(calls_seen=True, names_wanted=names_wanted) < 0.06


def test_the_first_window_waits_for_the_first_call():
    assert watched_share(calls_seen=False, names_wanted=False) == 1


@pytest.mark.parametrize(
    ("stated", "source", "destination", "result"),
    [
        ("unknown", "pageable", "device", ("HtoD", True, "pageable")),
        ("unknown", "device", "pinned", ("DtoH", True, "pinned")),
        ("unknown", "device", "device", ("DtoD", True, "unknown")),
        ("unknown", "unknown", "device", ("unknown", False, "unknown")),
        ("unknown", "managed", "device", ("unknown", False, "managed")),
        ("HtoD", "device", "unknown", ("HtoD", False, "unknown")),
    ],
)
def test_a_direction_is_inferred_only_when_both_ends_are_known(stated, source, destination, result):
    assert classify_copy(stated, source, destination) == result
