"""The one registry of processes: all that is known of each is in its entry, and goes when that is dropped."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.call_time import CallTime, activity_after
from kubectl_gpudebug.analysis.aggregate.call_totals import ProcessTally, Tally
from kubectl_gpudebug.analysis.aggregate.gpu_time import GpuTime
from kubectl_gpudebug.analysis.aggregate.host import ProcessLoads
from kubectl_gpudebug.analysis.aggregate.kernel_handles import KernelNames
from kubectl_gpudebug.analysis.aggregate.read_time import ReadTime
from kubectl_gpudebug.analysis.aggregate.stacks.process import ProcessStacks
from kubectl_gpudebug.analysis.aggregate.untraced_time import within
from kubectl_gpudebug.analysis.model.host import Activity
from kubectl_gpudebug.analysis.model.limits import MAX_CALLERS
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.profile import ProfiledProcess
from kubectl_gpudebug.records.totals import Interval, ProcessTotals
from kubectl_gpudebug.records.trace import Process

Group = Literal["callers", "silent", "exited"]
MAX_PROCESSES: dict[Group, int] = {"callers": MAX_CALLERS, "silent": 1024, "exited": 128}
"""Room for those that call CUDA or hold a GPU, and for the rest: alive, as a loader's workers are, or gone.

A process gives way only to one of its own group, so no number of workers can push out a rank.
"""

Readings = Mapping[str, tuple[float, int]]  # for each GPU, the sum and the number of its utilisation readings so far


@dataclass(slots=True)
class TracedProcess:
    tally: ProcessTally
    details: Process | None = None
    exited: bool = False
    holds_gpu: bool = False  # NVML has listed it
    until_ns: int | None = None  # the end of its last interval
    activity: Activity = field(default_factory=Activity)
    time: CallTime = field(default_factory=CallTime)
    readings: tuple[Readings, Readings] | None = None  # when it came, and when it was last there
    read_time: ReadTime = field(default_factory=ReadTime)
    loads: ProcessLoads | None = None
    stacks: ProcessStacks | None = None
    profile: ProfiledProcess | None = None
    gpu_time: GpuTime | None = None

    @property
    def nvml_pid(self) -> int | None:
        return (self.details.agent_pid or self.details.pid) if self.details else None

    @property
    def uses_cuda(self) -> bool:
        """One that holds a GPU and was never traced must be taken to."""
        return bool(self.activity.called or self.activity.waiting_in or (self.holds_gpu and not self.time.traced_ns))

    @property
    def group(self) -> Group:
        return "callers" if self.uses_cuda or self.holds_gpu else "exited" if self.exited else "silent"


class Processes:
    """When a group is full, one of it leaves the list, and its calls stay in the totals."""

    def __init__(self, holds_gpu: Callable[[int | None], bool]) -> None:
        self._holds_gpu = holds_gpu
        self.names = KernelNames()
        self.listed: dict[int, TracedProcess] = {}
        self.dropped_callers = 0
        self._unlisted = Tally()
        self._groups: dict[Group, dict[int, TracedProcess]] = {group: {} for group in MAX_PROCESSES}

    def get(self, process: int) -> TracedProcess:
        if process not in self.listed:
            self.listed[process] = TracedProcess(ProcessTally(process, self.names))
            self._regroup(process)
        return self.listed[process]

    def add_interval(
        self, interval: Interval, apis: Sequence[Api], readings: tuple[Readings, Readings], read: frozenset[str]
    ) -> None:
        """`readings` are from before and after it, and `read` are the GPUs whose utilisation is known in it."""
        for totals in interval.processes:
            traced = self.get(totals.process)
            if traced.until_ns is not None:
                unreported_ns = max(interval.length_ns, interval.end_ns - traced.until_ns, totals.traced_ns)
                traced.tally.retract(totals.present_ns - unreported_ns)
            traced.until_ns = interval.end_ns
            traced.tally.add(totals, apis)
            own = within(totals, interval.length_ns, 0.0)
            traced.time.add(own, apis)
            traced.time.rate_factor = traced.tally.rate_factor
            traced.read_time.add(own, read)
            traced.activity = activity_after(traced.activity, totals, apis)
            traced.readings = (traced.readings or readings)[0], readings[1]
            traced.holds_gpu = traced.holds_gpu or self._holds_gpu(traced.nvml_pid)
            self._regroup(totals.process)

    def uses_cuda(self, totals: ProcessTotals) -> bool:
        traced = self.listed.get(totals.process)
        waits = any(thread.waiting_in is not None for thread in totals.threads)
        return bool(totals.calls) or waits or bool(traced and traced.uses_cuda)

    def own_part(self, totals: ProcessTotals, interval: Interval) -> ProcessTotals:
        traced = self.listed.get(totals.process)
        return within(totals, interval.length_ns, traced.tally.unseen_per_ns if traced else 0.0)

    def of_users(self, interval: Interval) -> Interval:
        """An interval by itself, with only the processes that use CUDA, if any does."""
        counted = list(filter(self.uses_cuda, interval.processes)) or interval.processes
        return replace(interval, processes=tuple(self.own_part(totals, interval) for totals in counted))

    def add_profile(self, profile: ProfiledProcess) -> None:
        traced = self.get(profile.process)
        traced.profile, traced.gpu_time = profile, GpuTime(profile)

    def mark_exited(self, process: int) -> None:
        if process in self.listed:
            self.listed[process].exited = True
            self._regroup(process)

    def loads(self, process: int) -> ProcessLoads:
        traced = self.get(process)
        traced.loads = traced.loads or ProcessLoads()
        return traced.loads

    def stacks(self, process: int) -> ProcessStacks:
        traced = self.get(process)
        traced.stacks = traced.stacks or ProcessStacks(profiled=traced.profile is not None)
        return traced.stacks

    def pid_of(self, process: int) -> int | None:
        traced = self.listed.get(process)
        return traced.details.pid if traced and traced.details else None

    def nvml_pids(self) -> set[int]:
        return {pid for traced in self.listed.values() if (pid := traced.nvml_pid) is not None}

    def total(self) -> Tally:
        total = combine((traced.tally, traced.uses_cuda) for traced in self.listed.values())
        total.merge(self._unlisted)
        return total

    def _regroup(self, process: int) -> None:
        traced = self.listed[process]
        members = self._groups[traced.group]
        if process in members:
            return
        for group in self._groups.values():
            group.pop(process, None)
        if len(members) >= MAX_PROCESSES[traced.group]:
            # Of the silent ones the youngest goes, since a rank that hangs is older than its workers.
            candidates = reversed(members) if traced.group == "silent" else members
            least = min(candidates, key=lambda id: (not members[id].exited, members[id].time.calls))
            del members[least]
            dropped = self.listed.pop(least)
            dropped.tally.add_to(self._unlisted, uses_cuda=dropped.uses_cuda)
            self.names.forget(least)
            self.dropped_callers += traced.group == "callers"
        members[process] = traced


def combine(tallies: Iterable[tuple[ProcessTally, bool]]) -> Tally:
    """Each with whether its process uses CUDA."""
    total = Tally()
    for tally, uses_cuda in tallies:
        tally.add_to(total, uses_cuda=uses_cuda)
    return total
