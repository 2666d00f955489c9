"""From how a trace ended, and what it found, to the last words and the exit code."""

from collections.abc import Callable, Iterable

from kubectl_gpudebug.commands.options import Threshold
from kubectl_gpudebug.commands.progress import say
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.trace import EndReason, TraceEnd
from kubectl_gpudebug.session.suspension import SUSPENDED

THRESHOLD_MET = 3

_FAILURES: dict[EndReason, tuple[str, str]] = {
    "connection-lost": (
        "the connection to the agent was lost",
        "The agent removes its probes by itself within 30 s. Check your connection, then attach again.",
    ),
    "agent-failed": (
        "the agent failed",
        "Its probes went with it. Code 137 or signal 9 means that it was killed, perhaps by its own memory cap.\n"
        "Attach again; if it fails the same way, report the text above as a bug.",
    ),
    "memory-headroom": (
        "the agent left, to keep the pod from running out of memory",
        "Attach again when the pod uses less memory, or raise its limit.",
    ),
    "cpu-quota": (
        "the agent left, because it took too much of the pod's CPU limit",
        "Allow it more with --max-overhead, or trace with --via node, which uses none of that limit.",
    ),
}
_SUSPENDED = (
    "the trace ended early",
    "The agent has removed its probes. Attach again; to leave a trace running, use tmux or nohup with --record.",
)
_NODE_SHORT = ("the agent left, because memory ran short", "Attach again when the node has more room.")
_FAILING_SEVERITIES = {
    Threshold.critical: {"critical"},
    Threshold.warning: {"critical", "warning"},
    Threshold.inconclusive: {"critical", "warning"},
}


def failure_of(end: TraceEnd | None, *, from_node: bool) -> GpuDebugError | None:
    """Why the trace was cut short, if it was."""
    if end is None or end.reason not in _FAILURES:
        return None
    cause, next_step = _FAILURES[end.reason]
    if from_node and end.reason == "memory-headroom":
        cause, next_step = _NODE_SHORT
    elif end.reason == "connection-lost" and end.detail.startswith(SUSPENDED):
        cause, next_step = _SUSPENDED
    cause += f": {end.detail}" if end.detail else ""
    return GpuDebugError(cause, f"The summary covers the trace until then. {next_step}", reason=end.reason)


def report_end(
    end: TraceEnd | None,
    remains: str,
    *,
    from_node: bool = False,
    advise: Callable[[GpuDebugError], GpuDebugError] = lambda failure: failure,
) -> None:
    """Raises if the trace was cut short. Call it after the summary is printed."""
    detail = f": {end.detail}" if end and end.detail else ""
    if failure := failure_of(end, from_node=from_node):
        raise advise(GpuDebugError(failure.cause, f"{failure.next_step}\n{remains}", reason=failure.reason))
    if end and end.reason == "target-exited":
        say(f"The trace ended because the target exited{detail}")
        if "OOMKilled" in detail and not from_node:
            say("The agent held up to 100 MiB of the pod's memory at the time, so it may have played a part.")
    if remains:
        say(remains)


def report_refusal(refusal: GpuDebugError, remains: str, *, answered: bool) -> None:
    """Raises unless the pod's history gave an answer, so that a script cannot take "nothing found" for success."""
    next_step = f"{remains}\n{refusal.next_step}"
    if not answered:
        raise GpuDebugError(refusal.cause, next_step, reason=refusal.reason)
    cause = refusal.cause.replace("\n", "\n  ")
    say(f"Not traced: {cause}\n{next_step}")


def meets(threshold: Threshold, verdict: str, severities: Iterable[str]) -> bool:
    """`inconclusive` is the strictest: it passes only a trace that is known to be healthy."""
    if threshold is Threshold.inconclusive and verdict == "inconclusive":
        return True
    return not _FAILING_SEVERITIES[threshold].isdisjoint(severities)
