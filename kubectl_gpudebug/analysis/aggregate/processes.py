"""The traced processes, each with its own totals."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kubectl_gpudebug.analysis.aggregate.call_totals import ProcessTally, Tally
from kubectl_gpudebug.analysis.aggregate.kernel_handles import KernelNames
from kubectl_gpudebug.analysis.model.host import Activity
from kubectl_gpudebug.records.trace import Process

MAX_PROCESSES = 128


@dataclass(slots=True)
class TracedProcess:
    tally: ProcessTally
    details: Process | None = None
    exited: bool = False
    activity: Activity = field(default_factory=Activity)

    @property
    def nvml_pid(self) -> int | None:
        return (self.details.agent_pid or self.details.pid) if self.details else None


class Processes:
    """When there are too many, one leaves the list, and its calls stay in the totals."""

    def __init__(self) -> None:
        self.names = KernelNames()
        self.listed: dict[int, TracedProcess] = {}
        self.any_unlisted = False
        self._unlisted = Tally()

    def get(self, process: int) -> TracedProcess:
        if process not in self.listed:
            if len(self.listed) >= MAX_PROCESSES:
                self._unlist_one()
            self.listed[process] = TracedProcess(ProcessTally(process, self.names))
        return self.listed[process]

    def pid_of(self, process: int) -> int | None:
        traced = self.listed.get(process)
        return traced.details.pid if traced and traced.details else None

    def nvml_pids(self) -> set[int]:
        """Empty once some are no longer listed, since those would be taken for another tenant's."""
        pids = (traced.nvml_pid for traced in self.listed.values())
        return set() if self.any_unlisted else {pid for pid in pids if pid is not None}

    def total(self) -> Tally:
        total = combine(traced.tally for traced in self.listed.values())
        total.merge(self._unlisted)
        return total

    def _unlist_one(self) -> None:
        def worth(process: int) -> tuple[bool, int]:
            traced = self.listed[process]
            return not traced.exited, sum(row.count.observed for row in traced.tally.calls.values())

        process = min(self.listed, key=worth)
        self.listed.pop(process).tally.add_to(self._unlisted)
        self.names.forget(process)
        self.any_unlisted = True


def combine(tallies: Iterable[ProcessTally]) -> Tally:
    total = Tally()
    for tally in tallies:
        tally.add_to(total)
    return total
