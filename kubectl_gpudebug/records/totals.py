"""Exact totals from the BPF maps, as differences from one interval to the next."""

from typing import Literal

from kubectl_gpudebug.records.base import Part, Record

Direction = Literal["HtoH", "HtoD", "DtoH", "DtoD", "unknown", "PtoP"]
HostMemory = Literal["pageable", "pinned", "managed", "unknown"]

OTHER_KERNELS = 0
"""The handle under which launches count once the agent's table of kernels is full."""

BUCKETS_PER_DOUBLING = 8


def bucket_bounds_ns(bucket: int) -> tuple[int, int]:
    """The durations, from inclusive to exclusive, that a histogram bucket holds."""
    doublings, step = divmod(bucket, BUCKETS_PER_DOUBLING)
    if doublings == 0:
        return step, step + 1
    low = BUCKETS_PER_DOUBLING + step
    return low << (doublings - 1), (low + 1) << (doublings - 1)


def bucket_of(duration_ns: int) -> int:
    doublings = max(0, duration_ns.bit_length() - BUCKETS_PER_DOUBLING.bit_length())
    return doublings * BUCKETS_PER_DOUBLING + (duration_ns >> doublings)


class CallTotals(Part, frozen=True):
    api: int
    count: int  # failed and captured calls included
    total_ns: int = 0  # host time of the calls in `histogram`
    histogram: tuple[tuple[int, int], ...] = ()  # (bucket, calls), of the calls that had a return probe
    size_bytes: int = 0  # copied, set, allocated or reduced by the calls that succeeded and ran
    captured: int = 0  # recorded into a graph rather than run


class ErrorTotals(Part, frozen=True):
    api: int
    code: int
    name: str
    count: int


class KernelTotals(Part, frozen=True):
    handle: int
    count: int  # launches, apart from the captured ones
    captured: int = 0
    gpu_ns: int | None = None  # only a profile has it, and there `count` includes the runs inside graphs


class CopyTotals(Part, frozen=True):
    direction: Direction
    count: int
    size_bytes: int = 0
    failed_bytes: int = 0
    inferred: bool = False  # the direction comes from the address space, not from the call
    host_memory: HostMemory = "unknown"  # always inferred


class ThreadTotals(Part, frozen=True):
    """Where a thread that calls CUDA spent its time."""

    tid: int  # as the target's container sees it
    calls: int = 0
    launch_ns: int = 0  # kernels, graphs, memsets and collectives
    copy_ns: int = 0
    sync_ns: int = 0
    memory_ns: int = 0  # allocations and frees
    waiting_in: int | None = None  # the api of a call that has not returned yet
    waiting_ns: int = 0


class UnseenCalls(Part, frozen=True):
    """How the estimate of the calls made in untraced time changed. What a later window shows can lower it."""

    likely: int = 0
    least: int = 0
    most: int = 0


class ProcessTotals(Part, frozen=True):
    process: int
    traced_ns: int  # how much of the interval the probes were counting
    present_ns: int  # how long the process may have been calling; more than the interval if it was found late
    calls: tuple[CallTotals, ...] = ()
    errors: tuple[ErrorTotals, ...] = ()
    kernels: tuple[KernelTotals, ...] = ()
    copies: tuple[CopyTotals, ...] = ()
    threads: tuple[ThreadTotals, ...] = ()
    gap_count: int = 0  # gaps of 1 ms or more in which no thread was in a traced call
    gap_ns: int = 0
    unseen: UnseenCalls | None = None  # None from an agent that makes no estimate


class Interval(Record, frozen=True):
    """Sent about twice a second, also when nothing happened. The events of an interval come before it."""

    start_ns: int
    end_ns: int
    processes: tuple[ProcessTotals, ...] = ()
    dropped_events: int = 0
    overhead_pct: float | None = None  # the probes' estimated share of the busiest thread's time, plus the next
    quota_overhead_pct: float = 0.0  # the agent's share of a CPU quota that the pod was using up
    agent_cpu_ns: int = 0
    agent_memory_bytes: int = 0

    @property
    def length_ns(self) -> int:
        return max(0, self.end_ns - self.start_ns)

    @property
    def watched_ns(self) -> int:
        """The time that rates are over: the part of this interval, and of no earlier one, that a process was there."""
        spans_ns = (max(0, min(totals.present_ns, self.length_ns), totals.traced_ns) for totals in self.processes)
        return max(spans_ns, default=self.length_ns)
