"""Makes a process's findings add up to its GPU's idle time, by saying where the rest went."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kubectl_gpudebug.analysis.model.finding import Finding, Subject
from kubectl_gpudebug.analysis.model.summary import ProcessSummary, Summary
from kubectl_gpudebug.text import units

LEAST_REST_PCT = 5.0
LEAST_PART_PCT = 2.0

_IN_STALLS = ("input-starved",)
_BETWEEN_CALLS = ("launch-bound", "sync-bound", "transfer-bound", "pageable-copies")


def with_idle_account(findings: Sequence[Finding], summary: Summary) -> Iterator[Finding]:
    """The first of a process's findings gets the line."""
    by_subject: defaultdict[Subject, list[Finding]] = defaultdict(list)
    for finding in findings:
        if finding.id in (*_IN_STALLS, *_BETWEEN_CALLS) and finding.cost_pct:
            by_subject[finding.subject].append(finding)
    processes = {(process.pod, process.pid, process.rank): process for process in summary.processes}
    for finding in findings:
        own, subject = by_subject.get(finding.subject, ()), finding.subject
        process = processes.get((subject.pod, subject.pid, subject.rank))
        line = _account(own, process) if process and own and own[0] is finding else None
        yield replace(finding, evidence=(*finding.evidence, line)) if line and line not in finding.evidence else finding


def _account(findings: Sequence[Finding], process: ProcessSummary) -> str | None:
    if not process.pace or (time := process.pace.time).gpu_busy_pct is None:
        return None
    idle_pct, found_pct = 100 - time.gpu_busy_pct, sum(finding.cost_pct or 0 for finding in findings)
    if (rest_pct := idle_pct - found_pct) < LEAST_REST_PCT:
        return None
    in_stalls = [finding for finding in findings if finding.id in _IN_STALLS]
    stall_pct = min(rest_pct, max(0.0, (time.host_stall_pct or 0) - sum(each.cost_pct or 0 for each in in_stalls)))
    named = {finding.cause for finding in in_stalls}
    other = next((each.sites[0] for each in process.stall_causes if each.cause not in named and each.sites), None)
    parts = (
        (findings[0].cost_pct or 0, "to this"),
        (found_pct - (findings[0].cost_pct or 0), "to the other findings"),
        (
            stall_pct,
            f"to {'other ' * bool(in_stalls)}stalls on the host" + (f" (such as at {other.place})" if other else ""),
        ),
        (rest_pct - stall_pct, "to short waits between calls"),
    )
    told = ", ".join(f"{units.percent(pct)} {what}" for pct, what in parts if pct >= LEAST_PART_PCT)
    return f"In all, the GPU is idle {units.percent(idle_pct)} of the time: it loses {told}"
