"""What a stalled thread was waiting for: the holder of the GIL, another thread, or its workers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import median_high

from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.stacks.looks import Look
from kubectl_gpudebug.analysis.aggregate.stacks.places import Places, Sources
from kubectl_gpudebug.analysis.catalog.stack_signs import LOADER_TASK, LOADER_WORKER, POOL_WORKER, SPAWNING
from kubectl_gpudebug.analysis.catalog.user_code import own_frame, users_frames
from kubectl_gpudebug.analysis.causes.stack_meaning import has_frame, meaning_of
from kubectl_gpudebug.analysis.causes.stalls.judge import gil_holder
from kubectl_gpudebug.analysis.model.stacks import Awaited, Stack
from kubectl_gpudebug.records.stacks import ThreadStack

_LEAST_SHARE = 0.5
_WAITS_FOR_A_LOADER = re.compile(r"/torch/utils/data/dataloader\.py:.*_(?:try_)?get_data$")
_WAITS_FOR_A_PROCESS = re.compile(r"/multiprocess(?:ing)?/(?:pool|queues|connection)\.py:")
_WAITS_FOR_A_FUTURE = re.compile(r"/concurrent/futures/")
_TAKES_RESULTS = re.compile(
    r"/(?:queue|multiprocess(?:ing)?/(?:pool|queues))\.py:(?:\w+\.)?(?:get|next)$|:result_iterator$"
)
_ON_A_QUEUE = re.compile(r"/(?:queue|multiprocess(?:ing)?/(?:queues|connection|synchronize))\.py:")


def holder_of_the_gil(looks: Iterable[Look], sources: Sources) -> Awaited | None:
    holders = [holder for look in looks if (holder := gil_holder(look))]
    name = usual(map(name_of, holders))
    return _awaited(name, [holder for holder in holders if name_of(holder) == name], sources)


def waited_for(
    stalled: Sequence[Look], working: Sequence[Look], workers: Sequence[Look], sources: Sources
) -> Awaited | None:
    """`stalled` are the looks in which the launching thread waits, and `working` those outside stalls."""

    def mostly(pattern: re.Pattern[str]) -> bool:
        return sum(has_frame(look.threads[0].frames, pattern) for look in stalled) >= _LEAST_SHARE * len(stalled)

    at_work = [look for look in workers if not is_out_of_work(look.threads[0].frames)]
    loading, pooled = (
        [look for look in at_work if has_frame(look.threads[0].frames, kind)] for kind in (LOADER_WORKER, POOL_WORKER)
    )
    if mostly(_WAITS_FOR_A_LOADER):
        loading += (look for look in at_work if has_frame(look.threads[0].frames, SPAWNING))
        starting = sum(not has_frame(look.threads[0].frames, LOADER_TASK) for look in loading)
        awaited = _workers(loading, sources)
        return replace(awaited, starting=starting >= _LEAST_SHARE * len(loading)) if awaited else None
    if mostly(_WAITS_FOR_A_PROCESS):
        return _workers(pooled or [look for look in at_work if _works_for_the_user(look.threads[0].frames)], sources)
    if pooled and mostly(_WAITS_FOR_A_FUTURE):
        return _workers(pooled, sources)
    return _busiest_thread(stalled, working, sources) or _workers(loading or pooled, sources)


def takes_results(stack: Stack) -> bool:
    return has_frame(stack[:6], _TAKES_RESULTS)


def _works_for_the_user(stack: Stack) -> bool:
    return bool(users_frames(stack)) and meaning_of(stack) != "requests"


def _workers(looks: Sequence[Look], sources: Sources) -> Awaited | None:
    awaited = _awaited(None, [look.threads[0] for look in looks], sources)
    return replace(awaited, workers=median_high(look.alike for look in looks)) if awaited else None


def waits_for_workers(stack: Stack) -> bool:
    return any(has_frame(stack, wait) for wait in (_WAITS_FOR_A_LOADER, _WAITS_FOR_A_PROCESS, _WAITS_FOR_A_FUTURE))


def is_out_of_work(stack: Stack) -> bool:
    """It waits on its queue of tasks, or to hand in a result."""
    return not stack or (meaning_of(stack) != "other" and has_frame(stack[:5], _ON_A_QUEUE) and not users_frames(stack))


def name_of(thread: ThreadStack) -> str:
    return thread.name or str(thread.tid or "unnamed")


def usual(values: Iterable[str | None]) -> str | None:
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), None)


def _busiest_thread(stalled: Sequence[Look], working: Sequence[Look], sources: Sources) -> Awaited | None:
    """One that sleeps, as a heartbeat does, counts only if it is elsewhere while the GPU is given work."""
    resting = Counter(own_frame(each.frames) for look in working for each in look.threads[1:] if each.frames)
    by_entry: defaultdict[object, list[ThreadStack]] = defaultdict(list)  # a pool's threads count as one
    for look in stalled:
        for thread in look.threads[1:]:
            own = users_frames(thread.frames)
            if not own or meaning_of(thread.frames) in ("lock", "requests") or thread.state == "lock":
                continue
            always_there = resting[own_frame(thread.frames)] >= _LEAST_SHARE * max(1, len(working))
            if (
                thread.state not in ("sleep", "pipe", "events")
                or not always_there
                or meaning_of(thread.frames) == "loader"
            ):
                by_entry[own[-1].file, own[-1].function].append(thread)
    threads = max(by_entry.values(), key=len, default=[])
    enough = len(threads) >= _LEAST_SHARE * len(stalled)
    return _awaited(usual(map(name_of, threads)), threads, sources) if enough else None


def _awaited(name: str | None, threads: Sequence[ThreadStack], sources: Sources) -> Awaited | None:
    if not (sites := Places(thread.frames for thread in threads).sites(sources)):
        return None
    state = usual("running" if thread.holds_gil or thread.state == "gil" else thread.state for thread in threads)
    return Awaited(thread=name, state=state, sites=sites, samples=len(threads))
