"""The job has stopped making progress, whatever the GPU's utilisation."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis import units
from kubectl_gpudebug.analysis.evidence import Evidence, Kind, Rule
from kubectl_gpudebug.analysis.left_behind import left_behind
from kubectl_gpudebug.analysis.process_facts import process_label
from kubectl_gpudebug.analysis.standstill import GPU_BUSY_PCT, Cause, Standstill, standstill, whereabouts
from kubectl_gpudebug.analysis.summary import Finding, Severity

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
    "input": (
        "it waits for data",
        "Check the data source and the loader's workers. With DataLoader(timeout=...) such a wait becomes an error.",
    ),
    "blocked": ("it is blocked on the host", "See what that thread waits for: a lock, a queue, a child or a peer."),
}


def check(evidence: Evidence) -> Iterator[Finding]:
    if still := standstill(evidence):
        if still.cause in _ADVICE:
            yield _whole_job(evidence, still)
    elif still := left_behind(evidence):
        yield _some_processes(still)


def _whole_job(evidence: Evidence, still: Standstill) -> Finding:
    reason, fix = _ADVICE[still.cause]
    if still.cause == "gpu" and any(process.rank is not None for process in still.processes):
        fix = _PEERS
    if not still.long:
        fix = f"This may be only a pause: trace for longer to be sure. {fix}"
    at_least = "" if any(process.activity.called for process in evidence.summary.processes) else "at least "
    return Finding(
        id=RULE.id,
        severity=_severity(still),
        title=f"No progress for {at_least}{still.lull.quiet_s:.0f} s: {reason}",
        evidence=(_who(still), *_utilization(still), *_ruled_out(evidence)),
        fix=fix,
    )


def _some_processes(still: Standstill) -> Finding:
    reason, fix = _ADVICE[still.cause]
    severity = _severity(still)
    who = process_label(still.processes[0]).capitalize()
    if still.cause == "peers":
        reason, severity = "it waits for its GPU or a peer", "info"
        fix = "That is usual while one rank evaluates or prepares data. If it lasts, see what the working one does."
    return Finding(
        id=RULE.id,
        severity=severity,
        title=f"{who} has made no progress for {still.lull.quiet_s:.0f} s: {reason}",
        evidence=(_who(still), "Another process still makes calls, so the totals and utilisation hide this"),
        fix=fix,
    )


def _who(still: Standstill) -> str:
    first, *others = still.processes
    alike = f"; {units.counted(len(others), 'other process waits', 'other processes wait')} too" if others else ""
    if still.waiting_for_them:
        alike += f"; {units.counted(still.waiting_for_them, 'other process is', 'other processes are')} in a sync"
    return whereabouts(first) + alike


def _severity(still: Standstill) -> Severity:
    if not still.long:
        return "info"
    process = still.processes[0]
    seen_stuck_s = max(process.activity.waiting_s or 0, process.python.unchanged_s if process.python else 0)
    return "critical" if still.cause == "stopped" or seen_stuck_s >= CRITICAL_S else "warning"


def _utilization(still: Standstill) -> Iterator[str]:
    if (pct := still.lull.utilization_pct(still.processes[0])) is not None:
        waiting = ", which a kernel that only waits gives too" if pct >= GPU_BUSY_PCT else ""
        yield f"No CUDA call returned, and GPU utilisation is {units.percent(pct)}{waiting}"


def _ruled_out(evidence: Evidence) -> Iterator[str]:
    if evidence.summary.host and evidence.summary.host.disk_written_bytes_per_s is not None:
        yield "No checkpoint is being written, and no compiler is running"


RULE = Rule("hung", Kind.FAULT, check, supersedes=("input-starved", "launch-bound", "sync-bound"))
