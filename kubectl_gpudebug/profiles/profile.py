"""One process's profile: its calls joined to the work that they started, in order, in nanoseconds from the first."""

import heapq
import re
import zlib
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS, function_named
from kubectl_gpudebug.analysis.catalog.kernel_classes import is_nccl
from kubectl_gpudebug.profiles.chrome_json import NoGpuTraceError
from kubectl_gpudebug.profiles.events import Columns, Events, Work
from kubectl_gpudebug.records.profile import WorkKind

NO_WORK = -1
SLOW_CALL_NS = 1_000_000

_SORTED_AT_ONCE = 500_000
_DAY_US = 86_400e6  # CUPTI gives the odd event a time of zero, or a length of decades
_API_NUMBERS = {api.name: number for number, api in enumerate(APIS)}
_SUFFIXES = re.compile(r"(?:_v\d+|_ptsz|_ptds)+$")
# The profiler calls a function that is newer than it INVALID. What that started tells what it was.
_STAND_INS = {WorkKind.COPY: "cudaMemcpyAsync", WorkKind.MEMSET: "cudaMemsetAsync"}
_RANK_IN_NAME = re.compile(r"(?i)(?<![a-z])rank[-_]?(\d{1,6})")
_EARLIEST_DATE_NS = 1_500_000_000 * 10**9


class Rows:
    """Times and numbers, in order of start."""

    def __init__(self) -> None:
        self.start_ns, self.duration_ns = array("q"), array("q")
        self.what = array("I")  # for a call, a place in `APIS`; for work, in `Profile.kinds`
        self.tid, self.work, self.size_bytes = array("I"), array("i"), array("q")


class Profile:
    def __init__(self, events: Events) -> None:
        self.path: Path = events.path
        self.devices = {device.id: device for device in events.header.device_properties or ()}
        self.pid = number_of(events.pid)
        self.rank, self.world_size = _rank(events)
        self.kinds: list[Work] = [
            work._replace(kind=WorkKind.NCCL) if work.kind is WorkKind.KERNEL and is_nccl(work.name) else work
            for work in events.work_kinds
        ]
        middle_us = sorted(events.calls.start_us[:: max(1, len(events.calls.what) // 1000)])
        calls, work = (_in_order(each, middle_us[len(middle_us) // 2]) for each in (events.calls, events.work))
        names = [_SUFFIXES.sub("", name) for name in events.call_names]
        # Other calls, such as a watchdog's polls, go on while the profiler starts and stops.
        first = next((at for at in calls if names[events.calls.what[at]] in _API_NUMBERS), None)
        if first is None or not work:
            raise NoGpuTraceError(f"{self.path} has no launch, copy or sync beside its GPU work", "Profile more steps.")
        self.misdated = len(events.calls.what) + len(events.work.what) - len(calls) - len(work)
        self.origin_us = events.calls.start_us[first]
        self.clock_ns = (events.header.base_time_nanoseconds or 0) + round(self.origin_us * 1000)
        self.work, self.calls = self._rows(events.work, work), Rows()
        self.work.size_bytes.extend(max(0, events.work.size_bytes[at]) for at in work)
        self.busy_starts_ns, self.busy_ends_ns = _union(zip(self.work.start_ns, self.work.duration_ns, strict=True))
        # A graph's launch has many kernels, and gets its first.
        first_work = {events.work.correlation[work[place]]: place for place in reversed(range(len(work)))}
        first_work.pop(0, None)
        self.slow_calls: list[tuple[int, int, str, int]] = []
        last_return_ns = self._join(events, names, calls, first_work)
        self.duration_ns = max(1, last_return_ns, self.busy_ends_ns[-1] if self.busy_ends_ns else 0)

    @property
    def unix_ns(self) -> int:
        """0 where the file's clock counts from boot."""
        return self.clock_ns if _EARLIEST_DATE_NS < self.clock_ns < 2**63 else 0

    def is_busy_at(self, at_ns: int) -> bool:
        return bisect_right(self.busy_starts_ns, at_ns) > bisect_right(self.busy_ends_ns, at_ns)

    def idle_ns(self, start_ns: int, end_ns: int) -> int:
        places = range(bisect_right(self.busy_ends_ns, start_ns), bisect_right(self.busy_starts_ns, end_ns))
        busy_ns = sum(min(end_ns, self.busy_ends_ns[at]) - max(start_ns, self.busy_starts_ns[at]) for at in places)
        return end_ns - start_ns - busy_ns

    def device_numbers(self) -> list[int]:
        """The GPUs that it used, the busiest first."""
        spent: Counter[int] = Counter()
        for what, count in Counter(self.work.what).items():
            spent[self.kinds[what].device] += count
        return [device for device, _ in spent.most_common()]

    def _rows(self, columns: Columns, order: Iterable[int]) -> Rows:
        rows, origin_us = Rows(), self.origin_us
        rows.start_ns.extend(round((columns.start_us[at] - origin_us) * 1000) for at in order)
        rows.duration_ns.extend(round(columns.duration_us[at] * 1000) for at in order)
        rows.what.extend(columns.what[at] for at in order)
        return rows

    def _join(self, events: Events, names: list[str], order: "array[int]", first_work: dict[int, int]) -> int:
        """Keeps the calls that probes would trace, and notes slow ones of any kind. Returns when the last returned."""
        every, kept, columns = self._rows(events.calls, order), self.calls, events.calls
        apis = [_API_NUMBERS.get(name) for name in names]
        in_driver = [function_named(name).layer == "driver" for name in names]
        tids = [number_of(tid) for _, tid in events.threads]
        runtime_until_ns = [0] * len(tids)
        last_return_ns = 0
        for at, start_ns, duration_ns, what in zip(order, every.start_ns, every.duration_ns, every.what, strict=True):
            end_ns, thread = start_ns + duration_ns, columns.thread[at]
            work, api = first_work.get(columns.correlation[at], NO_WORK), apis[what]
            if start_ns < 0:
                continue
            if duration_ns >= SLOW_CALL_NS:
                self.slow_calls.append((start_ns, end_ns, names[what], work))
            if api is None:
                if work == NO_WORK:
                    continue
                api = _API_NUMBERS[_STAND_INS.get(self.kinds[self.work.what[work]].kind, "cudaLaunchKernelExC")]
            elif not in_driver[what]:
                runtime_until_ns[thread] = end_ns
            elif start_ns < runtime_until_ns[thread] and end_ns <= runtime_until_ns[thread]:
                continue  # the runtime's call, which is already counted, made this one
            last_return_ns = max(last_return_ns, end_ns)
            kept.start_ns.append(start_ns)
            kept.duration_ns.append(duration_ns)
            kept.what.append(api)
            kept.tid.append(tids[thread])
            kept.work.append(work)
        return last_return_ns


def number_of(id: int | str | None) -> int:
    """A process's or thread's id, which may be negative or a word, as the unsigned number that records hold."""
    digits = re.fullmatch(r"-?\d{1,20}", str(id))
    return int(str(id)) & 0xFFFFFFFF if digits else zlib.crc32(str(id).encode(errors="replace")) >> 10


def _in_order(columns: Columns, middle_us: float) -> "array[int]":
    starts, durations = columns.start_us, columns.duration_us
    dated = (at for at in range(len(starts)) if abs(starts[at] - middle_us) + durations[at] < _DAY_US)
    # In parts, since sorting makes an object of every number.
    parts = iter(lambda: array("I", sorted(islice(dated, _SORTED_AT_ONCE), key=starts.__getitem__)), array("I"))
    return array("I", heapq.merge(*parts, key=starts.__getitem__))


def _union(spans: Iterable[tuple[int, int]]) -> tuple["array[int]", "array[int]"]:
    starts, ends = array("q"), array("q")
    for start_ns, duration_ns in spans:
        if not ends or start_ns > ends[-1]:
            starts.append(start_ns)
            ends.append(start_ns + duration_ns)
        elif start_ns + duration_ns > ends[-1]:
            ends[-1] = start_ns + duration_ns
    return starts, ends


def _rank(events: Events) -> tuple[int | None, int | None]:
    if (info := events.header.distributed_info) and info.rank is not None and info.rank >= 0:
        return info.rank, info.world_size
    named = _RANK_IN_NAME.search(events.path.name) or _RANK_IN_NAME.fullmatch(events.path.parent.name)
    return int(named[1]) if named else None, None
