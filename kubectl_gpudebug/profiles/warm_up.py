"""Finds the start of a profile in which things happen for the first time: compiling, loading kernels, allocating.

A first step is slow in many ways that leave no sign, so all that lies before and between the signs is warm-up too.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS, function_named
from kubectl_gpudebug.analysis.catalog.stack_signs import COMPILING, LOADING_KERNELS, PROFILER_AT_WORK
from kubectl_gpudebug.profiles.events import Events
from kubectl_gpudebug.profiles.host_spans import spans_named
from kubectl_gpudebug.profiles.profile import NO_WORK, Profile
from kubectl_gpudebug.records.profile import WarmUp, WarmUpCause

LEAST_SIGN_SHARE = 0.15  # of any stretch by which warm-up is extended
LEAST_SHARE_OF_TRACE = 0.05
STEADY_STEPS = 2  # with no sign, which end warm-up: what comes later is part of the job
MOST_COMPILING_STEPS = 4
FIRST_STEP_REACH = 1.25  # times the time until the last sign
SLOW_FIRST_STEP = 2.0  # times as long as the others, and as idle

_PROFILER_START_SHARE = 0.1
_LEAST_STEP_LAUNCHES = 5
_COMPILING = "compiling"

Sign = tuple[int, int, str]


def find_warm_up(events: Events, profile: Profile, steps: Sequence[tuple[int, int]]) -> WarmUp | None:
    firsts = _first_runs(profile)
    signs = [*_named(events, profile), *_slow_calls(profile, set(firsts))]
    idle_by_sign: Counter[str] = Counter()
    best: tuple[float, int, Counter[str]] = (0, 0, Counter())
    reached_ns = 0
    for start_ns, end_ns, words in sorted(signs, key=lambda sign: (sign[0], -sign[1])):
        if _steady_steps(profile, steps, reached_ns, start_ns):
            break
        recompiles = words == _COMPILING and steps[MOST_COMPILING_STEPS:] and start_ns >= steps[MOST_COMPILING_STEPS][0]
        if not recompiles and (end_ns := min(end_ns, profile.duration_ns)) > reached_ns:
            idle_by_sign[words] += profile.idle_ns(max(start_ns, reached_ns), end_ns)
            reached_ns = end_ns
            if (score := idle_by_sign.total() - LEAST_SIGN_SHARE * end_ns) > best[0]:
                best = score, end_ns, idle_by_sign.copy()
    _, end_ns, idle_by_sign = best
    if _first_is_slow(steps, profile) and steps[0][1] > end_ns:
        idle_by_sign["a first step far slower than the rest"] = profile.idle_ns(end_ns, steps[0][1])
        end_ns = steps[0][1]
    if idle_by_sign.total() < LEAST_SHARE_OF_TRACE * profile.duration_ns:
        return None
    # The first step goes on for as long as new kernels come.
    limit_ns = min(end_ns * FIRST_STEP_REACH, (end_ns + profile.duration_ns) / 2)
    first_ends_ns = (profile.work.start_ns[at] + profile.work.duration_ns[at] for at in firsts)
    end_ns = max([end_ns, *(at_ns for at_ns in first_ends_ns if at_ns <= limit_ns)])
    cause: WarmUpCause = "compile" if 2 * idle_by_sign[_COMPILING] > idle_by_sign.total() else "start-up"
    return WarmUp(end_ns, cause, tuple((+idle_by_sign).most_common(3)))


def _steady_steps(profile: Profile, steps: Sequence[tuple[int, int]], start_ns: int, end_ns: int) -> bool:
    """Whether a few whole steps lie in this time. Where none is marked, an upload or a sync parts one from the next."""
    if steps:
        return sum(start_ns <= step[0] and step[1] <= end_ns for step in steps) >= STEADY_STEPS
    calls, ends, launches = profile.calls, 0, 0
    for at in range(bisect_left(calls.start_ns, start_ns), bisect_left(calls.start_ns, end_ns)):
        api, work = APIS[calls.what[at]], calls.work[at]
        uploads = work != NO_WORK and "HtoD" in profile.kinds[profile.work.what[work]].name
        launches += {"launch": 1, "graph": _LEAST_STEP_LAUNCHES}.get(api.operation, 0)
        # cuDNN's first convolutions wait for events, to time their algorithms.
        if launches >= _LEAST_STEP_LAUNCHES and (
            uploads or (api.operation == "sync" and function_named(api.name).waits_for != "event")
        ):
            ends, launches = ends + 1, 0
            if ends > STEADY_STEPS:
                return True
    return False


def _named(events: Events, profile: Profile) -> Iterator[Sign]:
    for pattern, words in ((COMPILING, _COMPILING), (LOADING_KERNELS, "loading kernels")):
        yield from ((start_ns, end_ns, words) for start_ns, end_ns, _ in spans_named(events, profile, pattern.search))
    for start_ns, end_ns, _ in spans_named(events, profile, PROFILER_AT_WORK.search):
        if start_ns < _PROFILER_START_SHARE * profile.duration_ns:
            yield start_ns, end_ns, "starting the profiler"


def _first_runs(profile: Profile) -> list[int]:
    """The place of each kernel's first run."""
    first_of_kind = dict(zip(reversed(profile.work.what), reversed(range(len(profile.work.what))), strict=True))
    latest_first = sorted(first_of_kind.items(), key=lambda item: -item[1])
    return list({profile.kinds[what].name: place for what, place in latest_first}.values())


def _slow_calls(profile: Profile, firsts: set[int]) -> Iterator[Sign]:
    """A kernel's first launch, and calls that should be quick, unless they are slow all through the trace."""
    by_name: defaultdict[str, list[Sign]] = defaultdict(list)
    for start_ns, end_ns, name, work in profile.slow_calls:
        operation = function_named(name).operation
        if operation == "launch" and work in firsts:
            yield start_ns, end_ns, "loading kernels"
        elif operation in ("alloc", "free", "capture") or (operation == "other" and work == NO_WORK):
            by_name[name].append((start_ns, end_ns, f"slow calls of {name}"))
    for signs in by_name.values():
        if len({3 * start_ns // profile.duration_ns for start_ns, _, _ in signs}) < 3:
            yield from signs


def _first_is_slow(steps: Sequence[tuple[int, int]], profile: Profile) -> bool:
    """While the GPU waits. A first step that keeps it busy may be a long prompt, or waiting for the step before."""
    if len(steps) < 3 or not 0 < steps[0][1] < profile.duration_ns:
        return False
    first_ns, *others_ns = (profile.idle_ns(max(0, start_ns), max(0, end_ns)) for start_ns, end_ns in steps)
    usual_ns = median(end_ns - start_ns for start_ns, end_ns in steps[1:])
    return first_ns >= SLOW_FIRST_STEP * max(others_ns) and steps[0][1] >= SLOW_FIRST_STEP * usual_ns
