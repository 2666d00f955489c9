"""Turns the changes in one process's tallies into records."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from kubectl_gpudebug.agent.address_space import MemoryKind
from kubectl_gpudebug.agent.error_names import error_name
from kubectl_gpudebug.agent.probes.layout import FLAG_FAILED, TallyKind
from kubectl_gpudebug.agent.probes.readings import Change, ThreadChange
from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS
from kubectl_gpudebug.records.events import DIRECTIONS, EventFlag
from kubectl_gpudebug.records.totals import (
    CallTotals,
    CopyTotals,
    Direction,
    ErrorTotals,
    HostMemory,
    KernelTotals,
    ThreadTotals,
)

_CAPTURED, _UNTIMED, _SKIPPED = map(int, (EventFlag.CAPTURED, EventFlag.UNTIMED, EventFlag.RETURN_SKIPPED))
_ON_DEVICE: dict[MemoryKind, bool] = {"device": True, "pinned": False, "pageable": False}
_MOST_THREADS = 64


def _grouped(changes: Iterable[Change], kind: TallyKind, key: Callable[[Change], int]) -> dict[int, list[Change]]:
    groups = defaultdict(list)
    for change in changes:
        if change.kind == kind:
            groups[key(change)].append(change)
    return groups


def _captured(changes: Iterable[Change]) -> int:
    return sum(change.calls for change in changes if change.flags & _CAPTURED)


def with_skipped_returns(changes: Sequence[Change]) -> list[Change]:
    """A launch that was counted at entry has only its kernel's tally, from which this adds its call's."""
    skipped = (each for each in changes if each.kind == TallyKind.KERNEL and each.flags & _SKIPPED)
    return [*changes, *(each._replace(kind=TallyKind.CALL, a=0, b=0) for each in skipped)]


def call_totals(changes: Sequence[Change]) -> tuple[CallTotals, ...]:
    totals = []
    for api, group in _grouped(changes, TallyKind.CALL, lambda change: change.api).items():
        histogram: Counter[int] = Counter()
        for change in group:
            if not change.flags & _UNTIMED:
                histogram[change.detail] += change.calls
        totals.append(
            CallTotals(
                api,
                count=sum(change.calls for change in group),
                total_ns=sum(change.ns for change in group),
                histogram=tuple(sorted(histogram.items())),
                size_bytes=_fit(sum(c.size_bytes for c in group if not c.flags & (FLAG_FAILED | _CAPTURED))),
                captured=_captured(group),
            )
        )
    return tuple(totals)


def error_totals(changes: Sequence[Change]) -> tuple[ErrorTotals, ...]:
    counts: Counter[tuple[int, int]] = Counter()
    for change in changes:
        if change.kind == TallyKind.CALL and change.a:
            counts[change.api, change.a] += change.calls
    return tuple(ErrorTotals(api, code, error_name(APIS[api].layer, code), n) for (api, code), n in counts.items())


def kernel_totals(changes: Sequence[Change]) -> tuple[KernelTotals, ...]:
    return tuple(
        KernelTotals(handle, sum(change.calls for change in group) - _captured(group), _captured(group))
        for handle, group in _grouped(changes, TallyKind.KERNEL, lambda change: change.a).items()
    )


def copy_totals(changes: Sequence[Change], memory_kind: Callable[[int], MemoryKind]) -> tuple[CopyTotals, ...]:
    sums: dict[tuple[Direction, bool, HostMemory], list[int]] = defaultdict(lambda: [0, 0, 0])
    for change in changes:
        if change.kind == TallyKind.COPY and not change.flags & _CAPTURED:
            source, destination = (memory_kind(page) if page else "unknown" for page in (change.a, change.b))
            row = sums[classify_copy(DIRECTIONS[change.detail], source, destination)]
            row[0] += change.calls
            row[2 if change.flags & FLAG_FAILED else 1] += change.size_bytes
    return tuple(
        CopyTotals(direction, count, _fit(size_bytes), _fit(failed_bytes), inferred, host_memory)
        for (direction, inferred, host_memory), (count, size_bytes, failed_bytes) in sums.items()
    )


def classify_copy(stated: Direction, source: MemoryKind, destination: MemoryKind) -> tuple[Direction, bool, HostMemory]:
    """The direction, whether it is inferred, and the kind of host memory."""
    direction = stated
    if stated == "unknown" and source in _ON_DEVICE and destination in _ON_DEVICE:
        direction = DIRECTIONS[2 * _ON_DEVICE[source] + _ON_DEVICE[destination]]
    host = source if direction == "HtoD" else destination if direction == "DtoH" else "unknown"
    if direction == "unknown" and "managed" in (source, destination):
        host = "managed"
    return direction, direction != stated, "unknown" if host == "device" else host


class LaunchDuration:
    """The mean of the launches that were timed last, which stands in for that of those that were not."""

    def __init__(self) -> None:
        self._mean_ns = 0

    def update(self, changes: Sequence[Change]) -> int:
        launches = (each for each in changes if each.kind == TallyKind.CALL and APIS[each.api].operation == "launch")
        timed = [each for each in launches if not each.flags & _UNTIMED]
        if count := sum(each.calls for each in timed):
            self._mean_ns = sum(each.ns for each in timed) // count
        return self._mean_ns


def thread_totals(
    changes: Sequence[ThreadChange], window: int, now_ns: int, usual_launch_ns: int
) -> tuple[ThreadTotals, ...]:
    totals = []
    for change in changes:
        waiting = next((c for c in change.state.in_flight if c.cookie and c.open and c.window == window), None)
        if change.calls or waiting:
            launch_ns, copy_ns, sync_ns, memory_ns = change.spent_ns
            launch_ns += change.skipped_returns * usual_launch_ns
            api, waiting_ns = (waiting.api, max(0, now_ns - waiting.start_ns)) if waiting else (None, 0)
            totals.append(
                ThreadTotals(change.state.tid, change.calls, launch_ns, copy_ns, sync_ns, memory_ns, api, waiting_ns)
            )
    return tuple(sorted(totals, key=lambda thread: (-thread.waiting_ns, -thread.calls))[:_MOST_THREADS])


def _fit(size_bytes: int) -> int:
    """A call may claim any size, and a record holds 64 bits."""
    return min(size_bytes, 2**63 - 1)
