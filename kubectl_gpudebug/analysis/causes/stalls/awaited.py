"""What a stalled thread was waiting for: the holder of the GIL, another thread, or its workers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from kubectl_gpudebug.analysis.aggregate.stacks.looks import Look
from kubectl_gpudebug.analysis.aggregate.stacks.places import Places, Sources
from kubectl_gpudebug.analysis.catalog.stack_signs import LOADER_WORKER, POOL_WORKER
from kubectl_gpudebug.analysis.catalog.user_code import is_users, own_frame
from kubectl_gpudebug.analysis.causes.stack_meaning import line_of, meaning_of
from kubectl_gpudebug.analysis.causes.stalls.judge import gil_holder
from kubectl_gpudebug.analysis.model.stacks import Awaited, Stack
from kubectl_gpudebug.records.stacks import ThreadStack

_LEAST_SHARE = 0.5
_WAITS_FOR_A_LOADER = re.compile(r"/torch/utils/data/dataloader\.py:.*_(?:try_)?get_data$")
_WAITS_FOR_A_PROCESS = re.compile(r"/multiprocess(?:ing)?/(?:pool|queues|connection)\.py:")
_WAITS_FOR_A_FUTURE = re.compile(r"/concurrent/futures/")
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
        return sum(_has(look.threads[0].frames, pattern) for look in stalled) >= _LEAST_SHARE * len(stalled)

    at_work = [look.threads[0] for look in workers if not is_out_of_work(look.threads[0].frames)]
    loading, pooled = ([each for each in at_work if _has(each.frames, kind)] for kind in (LOADER_WORKER, POOL_WORKER))
    if mostly(_WAITS_FOR_A_LOADER):
        return _awaited(None, loading, sources)
    others = [each for each in at_work if any(map(is_users, each.frames)) and meaning_of(each.frames) != "requests"]
    if mostly(_WAITS_FOR_A_PROCESS):
        return _awaited(None, pooled or others, sources)
    if pooled and mostly(_WAITS_FOR_A_FUTURE):
        return _awaited(None, pooled, sources)
    return _busiest_thread(stalled, working, sources) or _awaited(None, loading or pooled, sources)


def waits_for_workers(stack: Stack) -> bool:
    return any(_has(stack, wait) for wait in (_WAITS_FOR_A_LOADER, _WAITS_FOR_A_PROCESS, _WAITS_FOR_A_FUTURE))


def is_out_of_work(stack: Stack) -> bool:
    """It waits on its queue of tasks, or to hand in a result."""
    return not stack or (
        meaning_of(stack) != "other" and _has(stack[:5], _ON_A_QUEUE) and not any(map(is_users, stack))
    )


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
            own = [frame for frame in thread.frames if is_users(frame)]
            if not own or meaning_of(thread.frames) in ("lock", "requests") or thread.state == "lock":
                continue
            always_there = resting[own[0]] >= _LEAST_SHARE * max(1, len(working))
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


def _has(stack: Stack, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(line_of(frame)) for frame in stack)
