"""The pod cannot start, or died of something that is not a GPU error."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.catalog.pod_failures import EXIT_CODES, POD_REASONS
from kubectl_gpudebug.analysis.causes import pod_history
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Severity
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.records.pod import PodHistory
from kubectl_gpudebug.records.trace import Target
from kubectl_gpudebug.text import units

_STARTING = (None, "ContainerCreating", "PodInitializing", "SchedulingGated")
_OF_THE_CONTAINER = (*_STARTING, "CrashLoopBackOff", "RunContainerError")
# A back-off only repeats that it keeps failing, and some nodes give the others to every pod.
_NO_CAUSE = ("BackOff", "DNSConfigForming", "MissingClusterDNS")


def check(evidence: Evidence) -> Iterator[Finding]:
    history, target = evidence.summary.history, evidence.summary.target
    if history is None or history.phase == "Succeeded":
        return
    running, end = history.state == "running", history.termination
    events = [
        e for e in history.events if e.reason not in _NO_CAUSE and (not running or pod_history.is_recent(e.age_s))
    ]
    describe = f"See: {pod_history.kubectl('describe pod', target)}"
    severity: Severity = "warning" if running else "critical"
    cause: str | None = None
    if history.reason not in _OF_THE_CONTAINER:
        cause, title, fix = POD_REASONS.get(
            history.reason or "", (None, f"The pod cannot run: {history.reason}", describe)
        )
        lines = [history.message, pod_history.ending(history)]
    elif end and (end.exit_code or history.reason == "CrashLoopBackOff"):
        if pod_history.fatal_errors(history):
            return
        severity = "info" if running and not pod_history.is_recent(end.age_s) else severity
        cause, title, fix = _died(history, target)
        lines = [*pod_history.exception_lines(history.exception), pod_history.ending(history)]
    elif history.state == "waiting" and events:
        severity, title, fix, lines = "warning", f"The pod has not started: {events[0].reason}", describe, []
    else:
        return
    lines += [
        f"Event {pod_history.ago(event.age_s)}: {event.reason}: {event.message}"
        for event in events
        if event.message != history.message
    ]
    shown = tuple(line for line in lines if line)[:4] or (f"Its phase is {history.phase}",)
    yield Finding(id=RULE.id, severity=severity, title=title, evidence=shown, fix=fix, cause=cause)


def _died(history: PodHistory, target: Target) -> tuple[str | None, str, str]:
    """A cause, a title and a fix."""
    end = history.termination
    assert end is not None
    if end.reason == "OOMKilled":
        fix = (
            f"Raise resources.limits.memory above {history.memory_limit}"
            if history.memory_limit
            else "It has no limit, so the node ran out: set resources.requests.memory to what it uses"
        )
        return (
            "host-memory",
            f"The container was killed for lack of host memory {pod_history.ago(end.age_s)}",
            f"{fix}, or use fewer loader workers. This is not GPU memory; files in /dev/shm count towards it.",
        )
    read = pod_history.logs_command(target, previous=history.state != "terminated")
    if (raised := history.exception) and raised.uncaught:
        name = units.clipped(raised.text.partition(":")[0].rpartition(".")[2])
        title = f"The container died of {name} {pod_history.ago(end.age_s)}"
        start = f"Start at {pod_history.place(raised.frame)}. " if raised.frame else ""
        again = {"running": ", and restarted", "waiting": ", and waits to restart"}.get(history.state or "", "")
        return "python-exception", title + again, f"{start}The whole traceback: {read}"
    if history.reason == "CrashLoopBackOff":
        title = "The container keeps exiting"
    else:
        title = f"The container {'restarted' if history.state == 'running' else 'failed'} {pod_history.ago(end.age_s)}"
    hint = "" if end.exit_code is None else EXIT_CODES.get(end.exit_code, "")
    return None, title, f"{hint} Read its last lines: {read}".strip()


RULE = Rule("pod-failed", Kind.FAULT, check, counters=("faults",))
