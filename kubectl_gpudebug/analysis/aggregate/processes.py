"""The one registry of processes: all that is known of each is in its entry, and goes when that is dropped."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from kubectl_gpudebug.analysis.aggregate.call_time import CallTime, activity_after
from kubectl_gpudebug.analysis.aggregate.call_totals import ProcessTally, Tally
from kubectl_gpudebug.analysis.aggregate.gpu_time import GpuTime
from kubectl_gpudebug.analysis.aggregate.host import ProcessLoads
from kubectl_gpudebug.analysis.aggregate.kernel_handles import KernelNames
from kubectl_gpudebug.analysis.aggregate.stacks import ProcessStacks
from kubectl_gpudebug.analysis.model.host import Activity
from kubectl_gpudebug.analysis.model.limits import MAX_CALLERS
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.profile import ProfiledProcess
from kubectl_gpudebug.records.totals import ProcessTotals
from kubectl_gpudebug.records.trace import Process

Group = Literal["callers", "silent", "exited"]
MAX_PROCESSES: dict[Group, int] = {"callers": MAX_CALLERS, "silent": 1024, "exited": 128}
"""Room for those that have called CUDA, and for those that have not: alive, as a loader's workers are, or gone.

A process gives way only to one of its own group, so no number of workers can push out a rank.
"""

Readings = Mapping[str, tuple[float, int]]  # for each GPU, the sum and the number of its utilisation readings so far


@dataclass(slots=True)
class TracedProcess:
    tally: ProcessTally
    details: Process | None = None
    exited: bool = False
    activity: Activity = field(default_factory=Activity)
    time: CallTime = field(default_factory=CallTime)
    readings: tuple[Readings, Readings] | None = None  # when it came, and when it was last there
    loads: ProcessLoads | None = None
    stacks: ProcessStacks | None = None
    profile: ProfiledProcess | None = None
    gpu_time: GpuTime | None = None

    @property
    def nvml_pid(self) -> int | None:
        return (self.details.agent_pid or self.details.pid) if self.details else None

    @property
    def group(self) -> Group:
        return "callers" if self.activity.called or self.activity.waiting_in else "exited" if self.exited else "silent"


class Processes:
    """When a group is full, one of it leaves the list, and its calls stay in the totals."""

    def __init__(self) -> None:
        self.names = KernelNames()
        self.listed: dict[int, TracedProcess] = {}
        self.dropped = 0
        self._unlisted = Tally()
        self._groups: dict[Group, dict[int, TracedProcess]] = {group: {} for group in MAX_PROCESSES}

    def get(self, process: int) -> TracedProcess:
        if process not in self.listed:
            self.listed[process] = TracedProcess(ProcessTally(process, self.names))
            self._regroup(process)
        return self.listed[process]

    def add_totals(self, totals: ProcessTotals, apis: Sequence[Api], before: Readings, now: Readings) -> None:
        traced = self.get(totals.process)
        traced.tally.add(totals, apis)
        traced.time.add(totals, apis)
        traced.activity = activity_after(traced.activity, totals, apis)
        traced.readings = traced.readings[0] if traced.readings else before, now
        self._regroup(totals.process)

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
        """Empty once some are no longer listed, since those would be taken for another tenant's."""
        pids = (traced.nvml_pid for traced in self.listed.values())
        return set() if self.dropped else {pid for pid in pids if pid is not None}

    def total(self) -> Tally:
        total = combine(traced.tally for traced in self.listed.values())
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
            self.listed.pop(least).tally.add_to(self._unlisted)
            self.names.forget(least)
            self.dropped += 1
        members[process] = traced


def combine(tallies: Iterable[ProcessTally]) -> Tally:
    total = Tally()
    for tally in tallies:
        tally.add_to(total)
    return total
