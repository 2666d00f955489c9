"""What a process was doing at one instant, by its calls. It decodes only the few events round that instant."""

import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from kubectl_gpudebug.analysis.aggregate.stacks.looks import Gap, Kind
from kubectl_gpudebug.records.apis import Api, api_at
from kubectl_gpudebug.records.events import DIRECTIONS, EVENT, GAP_NS, Event, EventBatch, EventFlag

_LOOK_AHEAD = 32  # a thread that waits returns after the calls that other threads made meanwhile
_TIMES = struct.Struct("<QQ")
_PROCESS_OFFSET = EVENT.pack(*(field == "process" for field in Event._fields)).index(1)
_READS = (DIRECTIONS.index("DtoH"), DIRECTIONS.index("unknown"))


class CallState(NamedTuple):
    kind: Kind
    tid: int  # the thread that waited, or else the next to launch
    gap: Gap | None = None


def last_return_ns(batch: EventBatch) -> int:
    return _return_ns(batch, len(batch) - 1)


def call_state_at(at_ns: int, process: int, batch: EventBatch, apis: Sequence[Api]) -> CallState | None:
    """None if no call of the process in this batch returned after the instant: a later batch will tell."""
    events = list(islice(_returning_after(at_ns, process, batch), _LOOK_AHEAD))
    if not events:
        return None
    for event in events:
        if event.start_ns <= at_ns and _waits(event, apis):
            return CallState("sync", event.tid)
        if event.start_ns <= at_ns and api_at(apis, event.api).operation == "alloc":
            return CallState("alloc", event.tid)
    first = min(events)
    launcher = next((each for each in events if api_at(apis, each.api).operation in ("launch", "graph")), first)
    in_stall = first.gap_us * 1000 >= GAP_NS and 0 < first.start_ns - at_ns <= first.gap_us * 1000
    # Without return probes, a wait in a call looks like a gap.
    waits_timed = not first.flags & EventFlag.UNTIMED or first.flags & EventFlag.RETURN_SKIPPED
    trusted = waits_timed and not first.flags & EventFlag.AFTER_PAUSE
    if in_stall and trusted:
        return CallState("stall", launcher.tid, Gap(first.start_ns - first.gap_us * 1000, first.start_ns, False))
    return CallState("other", launcher.tid)


def ended_in_a_wait(at_ns: int, process: int, newest_first: Iterable[EventBatch], apis: Sequence[Api]) -> bool:
    """Whether the process had waited for the GPU since its last launch before the instant."""
    earlier = (event for batch in newest_first for event in _returning_before(at_ns, process, batch))
    for event in islice(earlier, _LOOK_AHEAD):
        if (waits := _waits(event, apis)) or api_at(apis, event.api).operation in ("launch", "graph"):
            return waits
    return False


def _returning_before(at_ns: int, process: int, batch: EventBatch) -> Iterator[Event]:
    if _return_ns(batch, 0) > at_ns:
        return
    index = bisect_right(range(len(batch)), at_ns, key=lambda each: _return_ns(batch, each))
    low_bytes = batch.packed[_PROCESS_OFFSET : index * EVENT.size : EVENT.size]
    while (index := low_bytes.rfind(process & 0xFF, 0, index)) >= 0:
        if (event := Event._make(EVENT.unpack_from(batch.packed, index * EVENT.size))).process == process:
            yield event


def _returning_after(at_ns: int, process: int, batch: EventBatch) -> Iterator[Event]:
    low_bytes = batch.packed[_PROCESS_OFFSET :: EVENT.size]
    if process & 0xFF not in low_bytes:
        return
    index = bisect_right(range(len(batch)), at_ns, key=lambda each: _return_ns(batch, each))
    while (index := low_bytes.find(process & 0xFF, index)) >= 0:
        event = Event._make(EVENT.unpack_from(batch.packed, index * EVENT.size))
        if event.process == process and event.start_ns + event.duration_ns > at_ns:
            yield event
        index += 1


def _return_ns(batch: EventBatch, index: int) -> int:
    return sum(_TIMES.unpack_from(batch.packed, index * EVENT.size))


def _waits(event: Event, apis: Sequence[Api]) -> bool:
    operation = api_at(apis, event.api).operation
    return operation == "sync" or (operation == "copy" and event.direction in _READS)
