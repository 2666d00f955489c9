"""The pod cannot start, or died of something that is not a GPU error."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.causes import pod_history
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Severity
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.records.pod import PodHistory
from kubectl_gpudebug.records.trace import Target

_STARTING = (None, "ContainerCreating", "PodInitializing", "SchedulingGated")
_OF_THE_CONTAINER = (*_STARTING, "CrashLoopBackOff", "RunContainerError")
# A back-off only repeats that it keeps failing, and some nodes give the others to every pod.
_NO_CAUSE = ("BackOff", "DNSConfigForming", "MissingClusterDNS")
_NO_IMAGE = ("The image cannot be pulled", "Check the image's name and tag, and the pod's imagePullSecrets.")
_REASONS = {
    "Unschedulable": (
        "The pod cannot be scheduled",
        "Free or add a node with what it asks for, or change its requests, node selector or tolerations.",
    ),
    "Evicted": (
        "The pod was evicted",
        "Raise its request and limit for the resource named above to what it really uses, then recreate it.",
    ),
    "UnexpectedAdmissionError": (
        "The node refused the pod",
        "Check the node's GPU device plugin and that its GPUs are healthy, then recreate the pod.",
    ),
    "PreemptionByScheduler": ("The pod was preempted", "Give it a higher priorityClassName, or add capacity."),
    "ErrImagePull": _NO_IMAGE,
    "ImagePullBackOff": _NO_IMAGE,
    "ErrImageNeverPull": _NO_IMAGE,
    "InvalidImageName": _NO_IMAGE,
}
_EXIT_CODES = {
    0: "It exits at once without an error, so run it as a Job, or give it a command that stays up.",
    126: "Its command cannot be executed: check the file's mode and architecture.",
    127: "Its command was not found: check the command and the image.",
    128: "The runtime could not start it: check the command, the mounts and the node's GPU runtime.",
    134: "It aborted (SIGABRT).",
    135: "It got SIGBUS, which often means that /dev/shm is full.",
    137: "It was killed (SIGKILL), as after a failed liveness probe or when the node runs out of memory.",
    139: "It crashed (SIGSEGV); PYTHONFAULTHANDLER=1 prints where.",
    143: "It was told to stop (SIGTERM), as after a failed liveness probe or in a drain.",
}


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
    if history.reason not in _OF_THE_CONTAINER:
        title, fix = _REASONS.get(history.reason or "", (f"The pod cannot run: {history.reason}", describe))
        lines = [history.message, pod_history.ending(history)]
    elif end and (end.exit_code or history.reason == "CrashLoopBackOff"):
        if pod_history.fatal_errors(history):
            return
        severity = "info" if running and not pod_history.is_recent(end.age_s) else severity
        title, fix = _died(history, target)
        lines = [pod_history.ending(history)]
    elif history.state == "waiting" and events:
        severity, title, fix, lines = "warning", f"The pod has not started: {events[0].reason}", describe, []
    else:
        return
    lines += [
        f"Event {pod_history.ago(event.age_s)}: {event.reason}: {event.message}"
        for event in events
        if event.message != history.message
    ]
    shown = tuple(line for line in lines if line)[:3] or (f"Its phase is {history.phase}",)
    yield Finding(id=RULE.id, severity=severity, title=title, evidence=shown, fix=fix)


def _died(history: PodHistory, target: Target) -> tuple[str, str]:
    end = history.termination
    assert end is not None
    if end.reason == "OOMKilled":
        fix = (
            f"Raise resources.limits.memory above {history.memory_limit}"
            if history.memory_limit
            else "It has no limit, so the node ran out: set resources.requests.memory to what it uses"
        )
        return (
            f"The container was killed for lack of host memory {pod_history.ago(end.age_s)}",
            f"{fix}, or use fewer loader workers. This is not GPU memory; files in /dev/shm count towards it.",
        )
    if history.reason == "CrashLoopBackOff":
        title = "The container keeps exiting"
    else:
        title = f"The container {'restarted' if history.state == 'running' else 'failed'} {pod_history.ago(end.age_s)}"
    hint = "" if end.exit_code is None else _EXIT_CODES.get(end.exit_code, "")
    read = pod_history.logs_command(target, previous=history.state != "terminated")
    return title, f"{hint} Read its last lines: {read}".strip()


RULE = Rule("pod-failed", Kind.FAULT, check)
