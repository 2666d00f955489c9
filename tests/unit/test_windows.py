import pytest

from kubectl_gpudebug.agent.governor import Governor
from kubectl_gpudebug.agent.shadow import ShadowSchedule
from kubectl_gpudebug.agent.totals import classify_copy

TICK_S = 0.05


def govern(limit_pct, cost_share, seconds=600):
    """The overhead and the coverage in percent, for probes that take `cost_share` of the time while attached."""
    governor = Governor(limit_pct, 0.0)
    traced_ticks = 0
    for tick in range(1, int(seconds / TICK_S) + 1):
        traced_ticks += governor.tracing
        governor.spend(governor.tracing * cost_share * TICK_S, tick * TICK_S)
    coverage = traced_ticks * TICK_S / seconds
    return 100 * coverage * cost_share, 100 * coverage


@pytest.mark.parametrize(("limit_pct", "cost_share"), [(5, 0.06), (5, 0.4), (5, 0.95), (1, 0.04), (1, 0.9)])
def test_overhead_is_held_to_the_limit_and_the_budget_is_used(limit_pct, cost_share):
    assert govern(limit_pct, cost_share)[0] == pytest.approx(limit_pct, rel=0.05)


@pytest.mark.parametrize(("limit_pct", "cost_share"), [(5, 0.049), (100, 2.0)])
def test_within_the_limit_there_is_no_pause(limit_pct, cost_share):
    assert govern(limit_pct, cost_share)[1] == pytest.approx(100)


def test_a_short_burst_is_paid_from_savings():
    assert govern(5, 0.9, seconds=0.1)[1] == pytest.approx(100)


def watched_share(*, calls_seen, names_wanted):
    schedule = ShadowSchedule()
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
