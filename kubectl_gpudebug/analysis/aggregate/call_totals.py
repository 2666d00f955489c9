"""Running totals of calls, for one process or for several together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from kubectl_gpudebug.analysis.aggregate.kernel_handles import OTHER, Kernel, KernelNames
from kubectl_gpudebug.records.apis import Api, api_at
from kubectl_gpudebug.records.totals import BUCKETS_PER_DOUBLING, Direction, HostMemory, ProcessTotals

MAX_KERNELS = 4096
MAX_ERRORS = 256
_MAX_ERROR_NAME = 100


@dataclass(slots=True)
class Count:
    observed: int = 0
    # What untraced time is thought to have held. Only merging fills it in, as each process has its own coverage.
    unseen: float = 0.0

    def merge(self, other: "Count", unseen_share: float) -> None:
        self.observed += other.observed
        self.unseen += other.unseen + other.observed * unseen_share


@dataclass(slots=True)
class CallTally:
    count: Count = field(default_factory=Count)
    errors: int = 0
    captured: int = 0
    size_bytes: int = 0
    total_ns: int = 0
    histogram: Counter[int] = field(default_factory=Counter)

    def merge(self, other: "CallTally", unseen_share: float) -> None:
        self.count.merge(other.count, unseen_share)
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

    def merge(self, other: "KernelTally", unseen_share: float) -> None:
        self.add_gpu_time(other.gpu_ns)
        self.count.merge(other.count, unseen_share)
        self.captured += other.captured


@dataclass(slots=True)
class CopyTally:
    count: Count = field(default_factory=Count)
    size_bytes: Count = field(default_factory=Count)
    failed_bytes: int = 0
    inferred: int = 0
    bytes_by_memory: Counter[HostMemory] = field(default_factory=Counter)

    def merge(self, other: "CopyTally", unseen_share: float) -> None:
        self.count.merge(other.count, unseen_share)
        self.size_bytes.merge(other.size_bytes, unseen_share)
        self.failed_bytes += other.failed_bytes
        self.inferred += other.inferred
        self.bytes_by_memory.update(other.bytes_by_memory)


class Tally:
    """Rows hold values, not indexes, so that tallies from different agents can merge."""

    def __init__(self) -> None:
        self.traced_ns = 0
        self.present_ns = 0
        self.calls: defaultdict[Api, CallTally] = defaultdict(CallTally)
        self.copies: defaultdict[Direction, CopyTally] = defaultdict(CopyTally)
        self.errors: defaultdict[tuple[str, int, str], Count] = defaultdict(Count)
        self.kernels: defaultdict[Kernel, KernelTally] = defaultdict(KernelTally)

    @property
    def coverage_pct(self) -> float | None:
        if not self.present_ns:
            return None
        # Rounded down, so that 100 means that nothing was missed.
        return self.traced_ns * 10_000 // self.present_ns / 100

    def merge(self, other: "Tally", unseen_share: float = 0.0) -> None:
        self.traced_ns += other.traced_ns
        self.present_ns += other.present_ns
        for api, call in other.calls.items():
            self.calls[api].merge(call, unseen_share)
        for direction, copy in other.copies.items():
            self.copies[direction].merge(copy, unseen_share)
        for error, count in other.errors.items():
            self._error_row(*error).merge(count, unseen_share)
        for kernel, launches in other.kernels.items():
            self._kernel_row(kernel).merge(launches, unseen_share)

    def _kernel_row(self, kernel: Kernel) -> KernelTally:
        return self.kernels[kernel if len(self.kernels) < MAX_KERNELS or kernel in self.kernels else OTHER]

    def _error_row(self, api: str, code: int, name: str) -> Count:
        key = (api, code, name[:_MAX_ERROR_NAME])
        return self.errors[key if len(self.errors) < MAX_ERRORS or key in self.errors else (api, -1, "(other errors)")]


class ProcessTally(Tally):
    def __init__(self, process: int, names: KernelNames) -> None:
        super().__init__()
        self._process = process
        self._names = names
        self._awaiting_name: defaultdict[int, KernelTally] = defaultdict(KernelTally)

    def add(self, totals: ProcessTotals, apis: Sequence[Api]) -> None:
        traced_ns = max(0, totals.traced_ns)
        self.traced_ns += traced_ns
        self.present_ns += max(traced_ns, totals.present_ns)
        for call in totals.calls:
            row = self.calls[api_at(apis, call.api)]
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
            self._kernel_row(kernel).merge(self._awaiting_name.pop(handle), 0.0)

    def add_to(self, total: Tally) -> None:
        unseen_share = (self.present_ns - self.traced_ns) / self.traced_ns if self.traced_ns else 0.0
        total.merge(self, unseen_share)
        for handle, launches in self._awaiting_name.items():
            total._kernel_row(self._names.find(self._process, handle)).merge(launches, unseen_share)

    def _handle_row(self, handle: int) -> KernelTally:
        kernel = self._names.find(self._process, handle)
        if kernel.named:
            return self._kernel_row(kernel)
        if len(self._awaiting_name) < MAX_KERNELS or handle in self._awaiting_name:
            return self._awaiting_name[handle]
        return self.kernels[OTHER]


BUCKETS = range(64 * BUCKETS_PER_DOUBLING)
"""Enough for any 64-bit duration."""
