"""The job has stopped making progress, whatever the GPU's utilisation."""

from collections.abc import Iterable, Iterator

from kubectl_gpudebug.analysis.causes.no_progress import (
    GPU_BUSY_PCT,
    Cause,
    NoProgress,
    no_progress,
    uses_gpu,
    whereabouts,
)
from kubectl_gpudebug.analysis.causes.stuck_process import stuck_process
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Severity, Subject
from kubectl_gpudebug.analysis.model.queries import process_label, subject_of
from kubectl_gpudebug.analysis.model.rule import Kind, Loss, Rule
from kubectl_gpudebug.analysis.model.summary import ProcessSummary
from kubectl_gpudebug.analysis.rules.slowdowns import input_starved, launch_bound, sync_bound
from kubectl_gpudebug.text import units

CRITICAL_S = 30.0

_PEERS = (
    "Find the rank that is not waiting: kubectl gpu-debug explain -l SELECTOR, with the job's labels. "
    "If all wait, check the network between the nodes."
)
# What it waits for, and what to do.
_ADVICE: dict[Cause, tuple[str, str]] = {
    "stopped": ("it was stopped by a signal or a debugger", "Detach the debugger, or resume it with kill -CONT."),
    "peers": ("it waits in a collective", _PEERS),
    "gpu": (
        "it waits for GPU work that does not end",
        "Look for Xid errors in the node's kernel log, and for a kernel that loops or waits for a peer.",
    ),
    "storage": ("it waits for storage", "Check the pod's volumes: a network file system may have stopped answering."),
    "loader": (
        "it waits for data",
        "Check the data source and the loader's workers. With DataLoader(timeout=...) such a wait becomes an error.",
    ),
    "blocked": ("it is blocked on the host", "See what that thread waits for: a lock, a queue, a child or a peer."),
}


def check(evidence: Evidence) -> Iterator[Finding]:
    if stuck := no_progress(evidence):
        if stuck.cause in _ADVICE:
            yield _whole_job(evidence, stuck)
    elif stuck := stuck_process(evidence):
        yield _some_processes(stuck)


def _whole_job(evidence: Evidence, stuck: NoProgress) -> Finding:
    reason, fix = _ADVICE[stuck.cause]
    if stuck.cause == "gpu" and any(process.rank is not None for process in stuck.processes):
        fix = _PEERS
    if not stuck.long:
        fix = f"This may be only a pause: trace for longer to be sure. {fix}"
    at_least = "" if any(process.activity.called for process in evidence.summary.processes) else "at least "
    return Finding(
        id=RULE.id,
        severity=_severity(stuck),
        title=f"No progress for {at_least}{stuck.quiet.quiet_s:.0f} s: {reason}",
        evidence=(_who(stuck), *_utilization(stuck), *_ruled_out(evidence)),
        fix=fix,
        subject=subject_of(stuck.processes[0]),
        cause=stuck.cause,
        affected=_others(stuck.processes[0], filter(uses_gpu, evidence.summary.processes)),
    )


def _some_processes(stuck: NoProgress) -> Finding:
    reason, fix = _ADVICE[stuck.cause]
    severity = _severity(stuck)
    who = process_label(stuck.processes[0]).capitalize()
    if stuck.cause == "peers":
        reason, severity = "it waits for its GPU or a peer", "info"
        fix = "That is usual while one rank evaluates or prepares data. If it lasts, see what the working one does."
    return Finding(
        id=RULE.id,
        severity=severity,
        title=f"{who} has made no progress for {stuck.quiet.quiet_s:.0f} s: {reason}",
        evidence=(_who(stuck), "Another process still makes calls, so the totals and utilisation hide this"),
        fix=fix,
        subject=subject_of(stuck.processes[0]),
        cause=stuck.cause,
        affected=_others(stuck.processes[0], stuck.processes),
    )


def _others(first: ProcessSummary, processes: Iterable[ProcessSummary]) -> tuple[Subject, ...]:
    return tuple(subject_of(process) for process in processes if process is not first)


def _who(stuck: NoProgress) -> str:
    first, *others = stuck.processes
    alike = f"; {units.counted(len(others), 'other process waits', 'other processes wait')} too" if others else ""
    if stuck.waiting_for_them:
        alike += f"; {units.counted(stuck.waiting_for_them, 'other process is', 'other processes are')} in a sync"
    return whereabouts(first) + alike


def _severity(stuck: NoProgress) -> Severity:
    if not stuck.long:
        return "info"
    process = stuck.processes[0]
    seen_stuck_s = max(process.activity.waiting_s or 0, process.python.unchanged_s if process.python else 0)
    return "critical" if stuck.cause == "stopped" or seen_stuck_s >= CRITICAL_S else "warning"


def _utilization(stuck: NoProgress) -> Iterator[str]:
    if (pct := stuck.quiet.utilization_pct(stuck.processes[0])) is not None:
        waiting = ", which a kernel that only waits gives too" if pct >= GPU_BUSY_PCT else ""
        yield f"No CUDA call returned, and GPU utilisation is {units.percent(pct)}{waiting}"


def _ruled_out(evidence: Evidence) -> Iterator[str]:
    if evidence.summary.host and evidence.summary.host.disk_written_bytes_per_s is not None:
        yield "No checkpoint is being written, and no compiler is running"


RULE = Rule(
    "hung",
    Kind.FAULT,
    check,
    supersedes=(input_starved.RULE.id, launch_bound.RULE.id, sync_bound.RULE.id),
    counters=("activity", "faults"),
    loss=Loss("makes no progress", stopped=True),
)
