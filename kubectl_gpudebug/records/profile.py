"""What a profiler trace holds that probes cannot see. The client makes these from the file; no agent sends them."""

import struct
from enum import IntEnum
from typing import Literal

from kubectl_gpudebug.records.base import Fact, Record

WarmUpCause = Literal["compile", "start-up"]

GPU_EVENT = struct.Struct("<QQIIHB")
"""A start, a duration, a kernel's handle, a stream, a place in `ProfiledProcess.gpu_uuids`, and a `WorkKind`."""


class WorkKind(IntEnum):
    KERNEL = 0
    NCCL = 1
    COPY = 2
    MEMSET = 3


class ProfiledProcess(Fact, frozen=True):
    process: int
    file: str
    start_ns: int  # its first launch, copy, sync or allocation
    end_ns: int  # the end of its last call or GPU work
    gpu_uuids: tuple[str, ...] = ()  # made up, since a profile has none. The busiest comes first
    step_starts_ns: tuple[int, ...] = ()  # from profiler.step()
    server: str | None = None
    world_size: int | None = None
    load_before_ns: int = 0  # in a DataLoader just before `start_ns`, if no other batch is loaded

    def key(self) -> tuple[int | None, object]:
        return self.process, None


class GpuWork(Record, frozen=True):
    """What ran on a process's GPUs, in order of start. It comes before the calls that began in the same interval."""

    process: int
    packed: bytes

    def __post_init__(self) -> None:
        if len(self.packed) % GPU_EVENT.size:
            raise ValueError("a batch ends inside an event")


class WarmUp(Record, frozen=True):
    """The trace begins with work that is done only once. Sent first; an interval ends where it does."""

    end_ns: int
    cause: WarmUpCause
    signs: tuple[tuple[str, int], ...] = ()  # what was going on, and for how many ns the GPU waited for it
