"""Running totals of calls, for one process or for several together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kubectl_gpudebug.analysis.aggregate.kernel_handles import OTHER, Kernel, KernelNames
from kubectl_gpudebug.analysis.aggregate.untraced_time import Coverage, TracedTime
from kubectl_gpudebug.records.apis import Api, api_at
from kubectl_gpudebug.records.totals import BUCKETS_PER_DOUBLING, Direction, HostMemory, ProcessTotals, UnseenCalls

MAX_KERNELS = 4096
MAX_ERRORS = 256
_MAX_ERROR_NAME = 100

ErrorKey = tuple[str, int, str]


class Unseen(NamedTuple):
    """The calls that untraced time is thought to have held, for each one observed."""

    likely: float = 0.0
    least: float = 0.0
    most: float = 0.0


_NONE_UNSEEN = Unseen()


@dataclass(slots=True)
class Count:
    observed: int = 0
    # What untraced time is thought to have held. Only merging fills it in, as each process has its own coverage.
    unseen: float = 0.0
    least_unseen: float = 0.0
    most_unseen: float = 0.0

    def merge(self, other: "Count", unseen: Unseen) -> None:
        self.observed += other.observed
        self.unseen += other.unseen + other.observed * unseen.likely
        self.least_unseen += other.least_unseen + other.observed * unseen.least
        self.most_unseen += other.most_unseen + other.observed * unseen.most


@dataclass(slots=True)
class CallTally:
    count: Count = field(default_factory=Count)
    errors: int = 0
    captured: int = 0
    size_bytes: int = 0
    total_ns: int = 0
    histogram: Counter[int] = field(default_factory=Counter)

    def merge(self, other: "CallTally", unseen: Unseen) -> None:
        self.count.merge(other.count, unseen)
        self.errors += other.errors
        self.captured += other.captured
        self.size_bytes += other.size_bytes
        self.total_ns += other.total_ns
        self.histogram.update(other.histogram)


@dataclass(slots=True)
class KernelTally:
    count: Count = field(default_factory=Count)
    captured: int = 0
    gpu_ns: int | None = None

    def add_gpu_time(self, gpu_ns: int | None) -> None:
        if gpu_ns is not None:
            self.gpu_ns = (self.gpu_ns or 0) + max(0, gpu_ns)

    def merge(self, other: "KernelTally", unseen: Unseen) -> None:
        self.add_gpu_time(other.gpu_ns)
        self.count.merge(other.count, unseen)
        self.captured += other.captured


@dataclass(slots=True)
class CopyTally:
    count: Count = field(default_factory=Count)
    size_bytes: Count = field(default_factory=Count)
    failed_bytes: int = 0
    inferred: int = 0
    bytes_by_memory: Counter[HostMemory] = field(default_factory=Counter)

    def merge(self, other: "CopyTally", unseen: Unseen) -> None:
        self.count.merge(other.count, unseen)
        self.size_bytes.merge(other.size_bytes, unseen)
        self.failed_bytes += other.failed_bytes
        self.inferred += other.inferred
        self.bytes_by_memory.update(other.bytes_by_memory)


class Tally:
    """Rows hold values, not indexes, so that tallies from different agents can merge."""

    def __init__(self) -> None:
        self.coverage = Coverage()
        self.has_range = False
        self.calls: defaultdict[Api, CallTally] = defaultdict(CallTally)
        self.copies: defaultdict[Direction, CopyTally] = defaultdict(CopyTally)
        self.errors: defaultdict[ErrorKey, Count] = defaultdict(Count)
        self.kernels: defaultdict[Kernel, KernelTally] = defaultdict(KernelTally)

    def merge(self, other: "Tally", unseen: Unseen = _NONE_UNSEEN) -> None:
        self.coverage.add(other.coverage.users, uses_cuda=True)
        self.coverage.add(other.coverage.others, uses_cuda=False)
        self.has_range |= other.has_range
        for api, call in other.calls.items():
            self.calls[api].merge(call, unseen)
        for direction, copy in other.copies.items():
            self.copies[direction].merge(copy, unseen)
        for error, count in other.errors.items():
            self._error_row(*error).merge(count, unseen)
        for kernel, launches in other.kernels.items():
            self._kernel_row(kernel).merge(launches, unseen)

    def _kernel_row(self, kernel: Kernel) -> KernelTally:
        return self.kernels[kernel if len(self.kernels) < MAX_KERNELS or kernel in self.kernels else OTHER]

    def _error_row(self, api: str, code: int, name: str) -> Count:
        key = (api, code, name[:_MAX_ERROR_NAME])
        return self.errors[key if len(self.errors) < MAX_ERRORS or key in self.errors else (api, -1, "(other errors)")]


class ProcessTally(Tally):
    def __init__(self, process: int, names: KernelNames) -> None:
        super().__init__()
        self.time = TracedTime()
        self._process = process
        self._names = names
        self._awaiting_name: defaultdict[int, KernelTally] = defaultdict(KernelTally)
        self._unseen: UnseenCalls | None = None
        # By function, over the intervals in which only some of its calls were timed.
        self._sampled_calls: Counter[str] = Counter()
        self._sampled_returns: Counter[str] = Counter()
        self._sampled_errors: Counter[ErrorKey] = Counter()

    @property
    def unseen(self) -> Unseen:
        """The load triggers the pauses, so scaling by coverage is biased. It is for agents that give no estimate."""
        if self._unseen is None:
            return Unseen(self.time.untraced_ns / self.time.traced_ns if self.time.traced_ns else 0.0)
        observed = max(1, sum(row.count.observed for row in self.calls.values()))
        likely = max(0, self._unseen.likely)
        least, most = max(0, min(self._unseen.least, likely)), max(self._unseen.most, likely)
        return Unseen(likely / observed, least / observed, most / observed)

    @property
    def unseen_per_ns(self) -> float:
        """Of untraced time, by the agent's estimate."""
        return max(0, self._unseen.likely) / max(1, self.time.untraced_ns) if self._unseen else 0.0

    @property
    def rate_factor(self) -> float:
        """The rate of calls over all of the time, as a multiple of that in the traced time."""
        if self._unseen is None or not self.time.present_ns:
            return 1.0
        return (1 + self.unseen.likely) * self.time.traced_ns / self.time.present_ns

    def retract(self, duration_ns: int) -> None:
        """Forget the last of the time so far, which is about to be reported again as untraced."""
        if (duration_ns := min(duration_ns, self.time.present_ns)) > 0:
            left_ns = self.time.present_ns - duration_ns
            self.time = TracedTime(self.time.traced_ns * left_ns // self.time.present_ns, left_ns)

    def add(self, totals: ProcessTotals, apis: Sequence[Api]) -> None:
        self.time.add(totals.traced_ns, totals.present_ns)
        if change := totals.unseen:
            was = self._unseen or UnseenCalls()
            self._unseen = UnseenCalls(was.likely + change.likely, was.least + change.least, was.most + change.most)
            self.has_range = True
        sampled = set()
        for call in totals.calls:
            api = api_at(apis, call.api)
            if 0 <= (timed := sum(count for _, count in call.histogram)) < call.count:
                sampled.add(call.api)
                self._sampled_calls[api.name] += call.count
                self._sampled_returns[api.name] += timed
            row = self.calls[api]
            row.count.observed += max(0, call.count)
            row.captured += max(0, call.captured)
            row.size_bytes += max(0, call.size_bytes)
            row.total_ns += max(0, call.total_ns)
            for bucket, count in call.histogram:
                if bucket in BUCKETS and count > 0:
                    row.histogram[bucket] += count
        for error in totals.errors:
            api = api_at(apis, error.api)
            self.calls[api].errors += max(0, error.count)
            self._error_row(api.name, error.code, error.name).observed += max(0, error.count)
            if error.api in sampled and (key := (api.name, error.code, error.name)) in self.errors:
                self._sampled_errors[key] += max(0, error.count)
        for copy in totals.copies:
            copies = self.copies[copy.direction]
            copies.count.observed += max(0, copy.count)
            copies.size_bytes.observed += max(0, copy.size_bytes)
            copies.failed_bytes += max(0, copy.failed_bytes)
            copies.inferred += max(0, copy.count) if copy.inferred else 0
            copies.bytes_by_memory[copy.host_memory] += max(0, copy.size_bytes)
        for kernel in totals.kernels:
            launches = self._handle_row(kernel.handle)
            launches.count.observed += max(0, kernel.count)
            launches.captured += max(0, kernel.captured)
            launches.add_gpu_time(kernel.gpu_ns)

    def settle(self, handle: int) -> None:
        """Credit a handle's launches to the name it has now, since the driver may reuse it for another kernel."""
        kernel = self._names.find(self._process, handle)
        if kernel.named and handle in self._awaiting_name:
            self._kernel_row(kernel).merge(self._awaiting_name.pop(handle), _NONE_UNSEEN)

    def add_to(self, total: Tally, *, uses_cuda: bool = True) -> None:
        unseen = self.unseen
        total.merge(self, unseen)
        total.coverage.add(self.time, uses_cuda=uses_cuda)
        for key, count in self._sampled_errors.items():
            if timed := self._sampled_returns[key[0]]:
                total._error_row(*key).unseen += count * (self._sampled_calls[key[0]] / timed - 1) * (1 + unseen.likely)
        for handle, launches in self._awaiting_name.items():
            total._kernel_row(self._names.find(self._process, handle)).merge(launches, unseen)

    def _handle_row(self, handle: int) -> KernelTally:
        kernel = self._names.find(self._process, handle)
        if kernel.named:
            return self._kernel_row(kernel)
        if len(self._awaiting_name) < MAX_KERNELS or handle in self._awaiting_name:
            return self._awaiting_name[handle]
        return self.kernels[OTHER]


BUCKETS = range(64 * BUCKETS_PER_DOUBLING)
"""Enough for any 64-bit duration."""
