"""Where the time went: for a GPU, a process and a thread."""

from typing import Literal, NamedTuple

import msgspec

KernelClass = Literal["matrix", "attention", "elementwise", "communication", "copies", "other"]


class ThreadTime(msgspec.Struct, frozen=True, kw_only=True):
    """Shares of the traced time of a thread that calls CUDA. They sum to 100."""

    tid: int
    calls_per_s: float
    launch_pct: float
    copy_pct: float
    sync_pct: float
    memory_pct: float
    outside_pct: float
    name: str | None = None


class TimeSplit(msgspec.Struct, frozen=True, kw_only=True):
    gpu_busy_pct: float | None = None
    host_stall_pct: float | None = None
    between_calls_pct: float | None = None
    measured: bool = False  # by a profiler; otherwise it is an estimate
    nccl_only_pct: float | None = None  # the part of `gpu_busy_pct` in which no kernel but NCCL's ran


class ProcessPace(msgspec.Struct, frozen=True, kw_only=True):
    time: TimeSplit = TimeSplit()  # of the GPU that it feeds
    steps_per_s: float | None = None
    stalls_per_s: float | None = None
    typical_stall_ns: int | None = None
    upload_after_stall_bytes: int | None = None  # None unless most stall time ends in an upload
    threads: tuple[ThreadTime, ...] = ()
    copying_pct: float | None = None  # the GPU only copied: part of `between_calls_pct`, or if measured of busy
    starved_pct: float | None = None  # the part of `between_calls_pct` in which the queue was empty
    pause_pct: float = 0.0  # a single long silence, which is a host stall but not a habit; or a profile's edges
    main_feeder: bool = False  # no other process gives its GPU more calls
    least_stall_pct: float | None = None  # with no `time`: the gaps that began with nothing queued
    from_events: bool = False  # else from totals alone, which is coarser
    traced_s: float = 0.0
    gpu_uuid: str | None = None  # of the GPU that it feeds, where that is sure
    load_before_ns: int = 0  # a profile of one step: the time in its DataLoader, before the first CUDA call


class Breakdown(NamedTuple):
    time: TimeSplit  # of the least busy GPU that is in use
    by_gpu: dict[str, TimeSplit]
    by_process: dict[int, ProcessPace]
