"""What a GPU's idle time is lost to, from the calls of the process that feeds it. The rules on pace share this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from kubectl_gpudebug.analysis.catalog.link_speeds import PAGEABLE_BYTES_PER_NS, usual_ns
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.host import HostSummary
from kubectl_gpudebug.analysis.model.limits import LEAST_TRACED_S
from kubectl_gpudebug.analysis.model.queries import is_long_enough, operation_rate, subject_of
from kubectl_gpudebug.analysis.model.summary import CopySummary, ProcessSummary, Summary
from kubectl_gpudebug.analysis.model.time_split import ProcessPace
from kubectl_gpudebug.records.totals import Direction
from kubectl_gpudebug.text import units

LEAST_SYNCS_PER_S = 100
LOCKSTEP_LAUNCHES = 10  # with no more launches than this between syncs, the queue never fills
MOST_LAUNCHES_PER_SYNC = 100
LONGEST_LOCKSTEP_STALL_NS = 5_000_000
TINY_READ_BYTES = 64 << 10
LEAST_CPU_WAIT_PCT = 10.0
LEAST_CPU_WAIT_SHARE = 1 / 3  # of the loss
MOSTLY_CPU_WAIT_SHARE = 2 / 3  # then it outranks a cause that stacks show


@dataclass(frozen=True)
class Feeder:
    process: ProcessSummary
    pace: ProcessPace
    alone: bool

    @property
    def measured(self) -> bool:
        return self.pace.time.measured

    @property
    def kernels_pct(self) -> float | None:
        busy_pct = self.pace.time.gpu_busy_pct
        return (busy_pct or 0) - (self.pace.copying_pct or 0) if self.measured else busy_pct

    def rate(self, *operations: str) -> float:
        calls = [call for call in self.process.calls or () if call.operation in operations]
        return sum(operation_rate([call], call.operation) for call in calls)

    def copies(self, direction: Direction) -> CopySummary | None:
        return next((copy for copy in self.process.copies or () if copy.direction == direction and copy.bytes), None)

    @property
    def tiny_reads(self) -> CopySummary | None:
        reads = self.copies("DtoH")
        return reads if reads and reads.bytes <= reads.count * TINY_READ_BYTES else None

    @property
    def syncs_per_s(self) -> float:
        """A read and the sync that follows it are one wait."""
        return max(self.rate("sync"), (self.tiny_reads and self.tiny_reads.per_s) or 0)

    @property
    def waiting_pct(self) -> float:
        return max((thread.sync_pct + thread.copy_pct for thread in self.pace.threads), default=0.0)

    @property
    def _launches_per_sync(self) -> float:
        """Infinite where syncs are too rare to matter."""
        syncs_per_s = self.syncs_per_s
        return self.rate("launch", "graph") / syncs_per_s if syncs_per_s >= LEAST_SYNCS_PER_S else float("inf")

    @property
    def _stall_pct(self) -> float:
        stall_pct = self.pace.time.host_stall_pct
        return max(0.0, ((self.pace.least_stall_pct or 0) if stall_pct is None else stall_pct - self.pace.pause_pct))

    @property
    def _lockstep_stall_pct(self) -> float:
        """Short stalls that a queue would have hidden, had the syncs let one build up."""
        short = (self.pace.typical_stall_ns or 0) <= LONGEST_LOCKSTEP_STALL_NS
        lockstep = self._launches_per_sync <= LOCKSTEP_LAUNCHES and not self.pace.upload_after_stall_bytes
        return min(self._stall_pct, self.waiting_pct) if short and lockstep else 0.0

    @property
    def stall_pct(self) -> float:
        return self._stall_pct - self._lockstep_stall_pct

    @property
    def sync_pct(self) -> float:
        return self._starved_by_syncs_pct + self._lockstep_stall_pct

    @property
    def launch_pct(self) -> float:
        return max(0.0, (self.pace.starved_pct or 0) - self._starved_by_syncs_pct)

    @property
    def _starved_by_syncs_pct(self) -> float:
        """Outside lockstep, dropping the syncs gains no more than the time that the host spends in them."""
        starved_pct, launches = self.pace.starved_pct or 0, self._launches_per_sync
        if launches <= LOCKSTEP_LAUNCHES:
            return (
                starved_pct
                if self.measured
                else max(0.0, (self.pace.time.between_calls_pct or 0) - (self.pace.copying_pct or 0))
            )
        return min(starved_pct, self.waiting_pct) if launches <= MOST_LAUNCHES_PER_SYNC else 0.0

    @property
    def cpu_wait_pct(self) -> float:
        """The time in which a thread that calls CUDA was ready and had no CPU."""
        threads = self.process.host.threads if self.process.host else ()
        callers = {thread.tid for thread in self.pace.threads}
        return max((thread.run_queue_pct or 0 for thread in threads if thread.tid in callers), default=0)

    @property
    def copy_pct(self) -> float:
        """A thread that waits for a CPU returns late from its syncs, which looks like a slow link."""
        estimate_pct = self.pace.copying_pct or 0
        expected_ns = sum(
            copy_time_ns(copy) * (copy.per_s or 0) / copy.count for copy in self.process.copies or () if copy.count
        )
        return round(max(estimate_pct - self.cpu_wait_pct, min(estimate_pct, expected_ns / 1e7)), 1)

    @property
    def pageable_pct(self) -> float:
        copies = self.process.copies or ()
        whole_ns = sum(map(copy_time_ns, copies))
        pageable_ns = sum(map(pageable_bytes, copies)) / PAGEABLE_BYTES_PER_NS
        return self.copy_pct * pageable_ns / whole_ns if whole_ns else 0.0

    def noting_cpu_waits(self, finding: Finding, host: HostSummary | None) -> Finding:
        """Host code that is slow for want of a CPU needs no change, and more workers would make it worse."""
        if self.cpu_wait_pct < max(LEAST_CPU_WAIT_PCT, (finding.cost_pct or 0) * LEAST_CPU_WAIT_SHARE):
            return finding
        waited = f"The launching thread was ready but had no CPU for {units.percent(self.cpu_wait_pct)} of the time"
        if host and host.uses_up_its_limit:
            how = "raise resources.limits.cpu, which it uses up"
        else:
            how = "raise resources.requests.cpu, or move the pod to a less crowded node"
        mostly = self.cpu_wait_pct >= (finding.cost_pct or 0) * MOSTLY_CPU_WAIT_SHARE
        cause = "cpu-wait" if mostly or finding.cause in (None, "launches") else finding.cause
        fix = f"First give it CPU time: {how}. Then: {finding.fix}"
        return replace(finding, evidence=(*finding.evidence, waited), fix=fix, cause=cause)

    def finding(
        self, id: str, title: str, evidence: Iterable[str | None], fix: str, cost_pct: float, cause: str | None
    ) -> Finding:
        subject = subject_of(self.process)
        return Finding(
            id=id,
            severity="warning",
            title=title if self.alone else f"{title} ({subject.label})",
            evidence=tuple(filter(None, evidence)),
            fix=fix,
            cost_pct=round(cost_pct, 1),
            subject=subject,
            cause=cause,
        )


def pageable_bytes(copy: CopySummary) -> int:
    return min(copy.bytes, copy.inferred_pageable_bytes) if copy.direction in ("HtoD", "DtoH") else 0


def copy_time_ns(copy: CopySummary) -> float:
    """At the usual speeds, which is enough to rank directions."""
    return usual_ns(copy.direction, copy.bytes, pageable_bytes(copy))


def losing_feeders(summary: Summary, cost_pct: Callable[[Feeder], float], least_pct: float) -> list[Feeder]:
    """The processes that lose enough and were traced for long enough to tell, the worst first."""
    if not is_long_enough(summary):
        return []
    callers = [process for process in summary.processes if process.calls]
    feeders = (
        Feeder(process, process.pace, alone=len(callers) == 1)
        for process in callers
        if process.pace
        and process.pace.main_feeder
        and (summary.time.measured or process.pace.traced_s >= LEAST_TRACED_S)
    )
    return sorted((feeder for feeder in feeders if cost_pct(feeder) >= least_pct), key=cost_pct, reverse=True)
