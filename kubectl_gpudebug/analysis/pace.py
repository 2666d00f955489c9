"""Where wall time went."""

from collections.abc import Sequence

import msgspec

from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import TraceStart


class TimeSplit(msgspec.Struct, frozen=True, kw_only=True):
    gpu_busy_pct: float | None = None
    host_stall_pct: float | None = None
    between_calls_pct: float | None = None


class ThreadTime(msgspec.Struct, frozen=True, kw_only=True):
    """Shares of the traced time of a thread that calls CUDA. They sum to 100."""

    tid: int
    calls_per_s: float
    launch_pct: float
    copy_pct: float
    sync_pct: float
    memory_pct: float
    outside_pct: float


class ProcessPace(msgspec.Struct, frozen=True, kw_only=True):
    time: TimeSplit = TimeSplit()  # of the GPU that it feeds
    steps_per_s: float | None = None
    stalls_per_s: float | None = None
    typical_stall_ns: int | None = None
    upload_after_stall_bytes: int | None = None  # None unless most stall time ends in an upload
    threads: tuple[ThreadTime, ...] = ()


class Pace:
    def add(self, record: TraceStart | EventBatch | Interval | GpuSample) -> None: ...

    def estimate(
        self, gpus_by_process: dict[int, Sequence[str] | None]
    ) -> tuple[TimeSplit, dict[str, TimeSplit], dict[int, ProcessPace]]:
        """For the least busy active GPU, for each GPU and for each process."""
        return TimeSplit(), {}, {}
