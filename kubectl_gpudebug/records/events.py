"""Single calls. They travel packed as the probes wrote them, and are decoded only on demand."""

import struct
from collections.abc import Iterator
from enum import IntFlag
from typing import NamedTuple, get_args

from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.totals import Direction

DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
GAP_NS = 1_000_000
"""The shortest time without a call that is a gap. The GPU's idle time in gaps is a host stall."""

EVENT = struct.Struct("<QQQQIIIIHHHHHHHHBBxxxxxx")
"""The layout of `Event`, and of `struct event` in the probes."""


class EventFlag(IntFlag):
    CAPTURED = 1
    UNTIMED = 2  # no return probe: duration and code are unknown
    AFTER_PAUSE = 4  # the process's events just before this one are missing: it was not traced, or they were lost
    RETURN_SKIPPED = 32  # with UNTIMED: a launch counted at entry to save time, while the calls that wait are timed


class Event(NamedTuple):
    start_ns: int
    duration_ns: int
    subject: int  # the handle for a launch or a graph; otherwise a size in bytes
    stream: int
    tid: int
    gap_us: int  # how long no thread of the process had been in a traced call when this one began
    sequence: int  # counts the process's calls; threads that return at the same instant may share a number
    grid_x: int
    grid_y: int
    grid_z: int
    block_x: int
    block_y: int
    block_z: int
    api: int
    process: int
    code: int
    direction: int  # an index into DIRECTIONS; "unknown" for a unified copy, which only the totals resolve
    flags: int


class EventBatch(Record, frozen=True):
    """Calls in the order in which they returned."""

    packed: bytes

    def __post_init__(self) -> None:
        if len(self.packed) % EVENT.size:
            raise ValueError("a batch ends inside an event")

    def __len__(self) -> int:
        return len(self.packed) // EVENT.size

    def __iter__(self) -> Iterator[Event]:
        return map(Event._make, EVENT.iter_unpack(self.packed))

    def last(self, count: int) -> "EventBatch":
        return EventBatch(self.packed[max(0, len(self) - count) * EVENT.size :])
