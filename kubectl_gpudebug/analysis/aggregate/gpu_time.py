"""When one process's GPUs really worked, and how much of their idle time lay in gaps. Only a profile has this."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kubectl_gpudebug.records.apis import Api, api_at
from kubectl_gpudebug.records.events import DIRECTIONS, GAP_NS, Event
from kubectl_gpudebug.records.profile import GPU_EVENT, GpuWork, ProfiledProcess, WorkKind

CALLS_BEFORE_UPLOAD = 8  # an upload this soon after a gap is what the gap was for

_LEAST_STALL_NS = GAP_NS // 2  # of idle time, for a gap to be counted as one
_API = Event._fields.index("api")
_MAX_KEPT = 1 << 20
_UPLOAD = DIRECTIONS.index("HtoD")
_START, _DURATION, _SUBJECT, _GAP, _DIRECTION = map(
    Event._fields.index, ("start_ns", "duration_ns", "subject", "gap_us", "direction")
)


class Stall(NamedTuple):
    gap_ns: int
    idle_ns: float
    upload_bytes: int


class _Covered:
    """The time that spans cover, given in order of start."""

    def __init__(self) -> None:
        self.total_ns = self.until_ns = 0

    def add(self, start_ns: int, end_ns: int) -> None:
        if end_ns > self.until_ns:
            self.total_ns += end_ns - (start_ns if start_ns > self.until_ns else self.until_ns)
            self.until_ns = end_ns


class DeviceTime:
    """One GPU, or several as one that is busy when any of them is."""

    def __init__(self) -> None:
        self.work, self.kernels, self.computing = _Covered(), _Covered(), _Covered()
        self.stalled_ns = 0
        self._busy: deque[tuple[int, int]] = deque(maxlen=_MAX_KEPT)  # what a gap that is yet to end may overlap

    def add(self, start_ns: int, end_ns: int, kind: int) -> None:
        if end_ns > self.work.until_ns:
            self._busy.append((max(start_ns, self.work.until_ns), end_ns))
            self.work.add(start_ns, end_ns)
        if kind <= WorkKind.NCCL:
            self.kernels.add(start_ns, end_ns)
            if kind == WorkKind.KERNEL:
                self.computing.add(start_ns, end_ns)

    def idle_ns(self, start_ns: int, end_ns: int) -> int:
        idle_ns = end_ns - start_ns
        for from_ns, to_ns in self._busy:
            if from_ns >= end_ns:
                break
            idle_ns -= max(0, min(to_ns, end_ns) - max(from_ns, start_ns))
        return idle_ns

    def forget(self, before_ns: int) -> None:
        while self._busy and self._busy[0][1] <= before_ns:
            self._busy.popleft()


class GpuTime:
    def __init__(self, profile: ProfiledProcess) -> None:
        self.all = DeviceTime()
        self.each = [DeviceTime() for _ in profile.gpu_uuids] if len(profile.gpu_uuids) > 1 else []
        self.stalls: list[Stall] = []
        self.stall_starts_ns: list[int] = []
        self.in_slow_calls_ns = 0  # idle inside a long allocation, free or launch, which no rate of launches explains
        self._slow_calls: deque[tuple[int, int]] = deque(maxlen=_MAX_KEPT)
        self.transfer_ns = 0
        self.start_ns = self.end_ns = self.returned_ns = profile.start_ns  # of what has been seen
        self._last_ns = profile.end_ns
        self._calls_since_gap = CALLS_BEFORE_UPLOAD

    def begin_at(self, at_ns: int) -> None:
        self.start_ns = self.end_ns = self.returned_ns = max(self.start_ns, at_ns)

    def advance_to(self, at_ns: int) -> None:
        self.end_ns = max(self.start_ns, min(self._last_ns, at_ns))
        self._settle_slow_calls(at_ns)

    def add_work(self, work: GpuWork) -> None:
        for start_ns, duration_ns, _, _, gpu, kind in GPU_EVENT.iter_unpack(work.packed):
            self.all.add(start_ns, start_ns + duration_ns, kind)
            if gpu < len(self.each):
                self.each[gpu].add(start_ns, start_ns + duration_ns, kind)
            if kind > WorkKind.NCCL:
                self.transfer_ns += duration_ns

    def add_calls(self, events: Iterable[tuple[int, ...]], apis: Sequence[Api]) -> None:
        for event in sorted(events):
            start_ns = event[_START]
            if event[_GAP] * 1000 >= GAP_NS and start_ns > self.start_ns:
                self._add_gap(max(self.start_ns, start_ns - event[_GAP] * 1000), start_ns)
            if self._calls_since_gap < CALLS_BEFORE_UPLOAD:
                self._calls_since_gap += 1
                if event[_DIRECTION] == _UPLOAD and event[_SUBJECT] > self.stalls[-1].upload_bytes:
                    self.stalls[-1] = self.stalls[-1]._replace(upload_bytes=event[_SUBJECT])
            if event[_DURATION] >= GAP_NS and api_at(apis, event[_API]).operation in ("alloc", "free", "launch"):
                self._slow_calls.append((max(start_ns, self.returned_ns), start_ns + event[_DURATION]))
            self.returned_ns = max(self.returned_ns, start_ns + event[_DURATION])
        for device in (self.all, *self.each):
            device.forget(self._slow_calls[0][0] if self._slow_calls else self.returned_ns)

    def stalled_ns(self, device: DeviceTime) -> int:
        """With the gap that no call has ended."""
        is_open = self.end_ns - self.returned_ns >= GAP_NS
        return device.stalled_ns + (device.idle_ns(self.returned_ns, self.end_ns) if is_open else 0)

    def _settle_slow_calls(self, until_ns: int) -> None:
        """Once all the GPU's work during them is known."""
        while self._slow_calls and self._slow_calls[0][1] <= until_ns:
            start_ns, end_ns = self._slow_calls.popleft()
            self.all.forget(start_ns)
            self.in_slow_calls_ns += self.all.idle_ns(start_ns, max(start_ns, end_ns))

    def _add_gap(self, start_ns: int, end_ns: int) -> None:
        self._settle_slow_calls(end_ns)
        for device in (*self.each, self.all):
            device.forget(start_ns)
            idle_ns = device.idle_ns(start_ns, end_ns)
            device.stalled_ns += idle_ns
        if len(self.stalls) < _MAX_KEPT and idle_ns >= _LEAST_STALL_NS:
            self.stall_starts_ns.append(start_ns)
            self.stalls.append(Stall(end_ns - start_ns, idle_ns, 0))
            self._calls_since_gap = 0
