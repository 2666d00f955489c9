"""A job's step, found from the calls that come round once in each: an upload, a graph, the loss's kernel, a sync."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low

from kubectl_gpudebug.analysis.breakdown.submissions import Stretch

_LEAST_REPEATS = 3
_LEAST_IN_A_ROW = 2.5
_TOLERANCE = 0.1
_REGULAR_SHARE = 0.75
_MOST_DISTANCES = 64  # for each call of a stretch


def calls_per_step(stretches: Sequence[Stretch]) -> float | None:
    """Counted in calls, since a step's time varies with every stall and its calls do not. None if nothing recurs."""
    recurring = _periods(stretches)
    uploads = [call for stretch in stretches for call in stretch.uploads if call in recurring]
    step = recurring[max(uploads, key=lambda call: call[1])] if uploads else _commonest(sorted(recurring.values()))
    # In a stretch that is shorter than a few steps, a part of a step looks like a whole one.
    longest = max((stretch.calls for stretch in stretches), default=0)
    return step if step > 1 and longest >= step * _LEAST_IN_A_ROW else None


def _commonest(periods: list[int]) -> int:
    """An inner loop recurs too, and so does a log line every few steps. The step is the longest that many share."""
    alike = {
        period: [other for other in periods if abs(other - period) <= period * _TOLERANCE] for period in set(periods)
    }
    most = max(map(len, alike.values()), default=0)
    return median_low(alike[max(period for period in alike if len(alike[period]) * 2 >= most)]) if most else 0


def _periods(stretches: Sequence[Stretch]) -> dict[tuple[int, int], int]:
    distances: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    counts: defaultdict[tuple[int, int], int] = defaultdict(int)
    for stretch in stretches:
        for call, places in stretch.places.items():
            counts[call] += len(places)
            distances[call] += [after - before for before, after in pairwise(places[:_MOST_DISTANCES])]
    calls = sum(stretch.calls for stretch in stretches)
    periods = {}
    for call, apart in distances.items():
        if len(apart) >= _LEAST_REPEATS:
            period = median_low(apart)
            regular = sum(abs(distance - period) <= period * _TOLERANCE for distance in apart)
            throughout = 0.7 < counts[call] * period / calls < 1.4
            if throughout and regular >= len(apart) * _REGULAR_SHARE:
                periods[call] = period
    return periods
