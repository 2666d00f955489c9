"""Errors that matter: returned by calls, raised by the driver as Xids, or logged before we came."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from kubectl_gpudebug.analysis.catalog.cuda_errors import ERROR_ADVICE, ErrorClass, classify
from kubectl_gpudebug.analysis.catalog.xids import XID_ADVICE, explain_xid
from kubectl_gpudebug.analysis.causes import pod_history
from kubectl_gpudebug.analysis.causes.failed_allocations import REPEATED_FAILURES, shortage
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Severity, Subject
from kubectl_gpudebug.analysis.model.queries import fullest, gpu_label, subject_of
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.analysis.model.summary import ErrorSummary, Summary
from kubectl_gpudebug.records.pod import PodHistory
from kubectl_gpudebug.text import units

STOPPED_S = 2.0
CARRIED_ON_SPANS = 3
LEAST_LOST_CALLS = 10
LEAST_LOST_SHARE = 0.01

_PINNED_FIX = "Pin less host memory (fewer loader workers or prefetched batches), or raise resources.limits.memory."


def check(evidence: Evidence) -> Iterator[Finding]:
    summary = evidence.summary
    by_class: dict[ErrorClass, list[ErrorSummary]] = {}
    for error in summary.errors or ():
        by_class.setdefault(classify(error), []).append(error)
    by_class.pop("benign", None)
    for kind, errors in by_class.items():
        yield from _out_of_memory(evidence, errors) if kind == "out-of-memory" else _failed(summary, kind, errors)
    yield from _xids(summary)
    if summary.history:
        yield from _logged(summary, summary.history)


def _finding(
    severity: Severity, title: str, evidence: list[str], fix: str, cause: str, subjects: Sequence[Subject] = ()
) -> Finding:
    return Finding(
        id=RULE.id,
        severity=severity,
        title=title,
        evidence=tuple(filter(None, evidence))[:3],
        fix=fix,
        subject=subjects[0] if subjects else Subject(),
        cause=None if cause == "other" else cause,
        affected=tuple(subjects[1:]),
    )


def _rows(summary: Summary, errors: list[ErrorSummary]) -> list[str]:
    return [
        f"{error.api} returned {error.name} {units.counted(error.count, 'time')}"
        + f" in a sample of its calls, or about {units.count(error.estimated_count)} in all" * _sampled(summary, error)
        for error in errors[:2]
    ]


def _sampled(summary: Summary, error: ErrorSummary) -> bool:
    return any(call.api == error.api and call.sampled for call in summary.calls or ())


def _loses_work(summary: Summary, error: ErrorSummary) -> bool:
    call = next((call for call in summary.calls or () if call.api == error.api), None)
    if call is None or call.operation in ("alloc", "free") or error.count < LEAST_LOST_CALLS:
        return False
    return (error.estimated_count or error.count) >= LEAST_LOST_SHARE * (call.estimated_count or call.count)


def _failed(summary: Summary, kind: ErrorClass, errors: list[ErrorSummary]) -> Iterator[Finding]:
    severity: Severity = "critical"
    if kind in ("set-up", "other"):
        lost = [error for error in errors if _loses_work(summary, error)]
        severity = "warning" if lost or kind == "set-up" else "info"
        errors = lost or errors
    what, fix = ERROR_ADVICE[kind]
    failed = [process for process in summary.processes if any(classify(e) == kind for e in process.errors or ())]
    names = [f"{units.NA if p.pid is None else p.pid}{' (exited)' if p.exited else ''}" for p in failed[:8]]
    at_least = "At least " * any(_sampled(summary, error) for error in errors)
    title = f"{at_least}{units.counted(sum(error.count for error in errors), 'call')} failed with {what}"
    yield _finding(
        severity,
        title,
        [*_rows(summary, errors), f"In process {', '.join(names)}" if names else ""],
        fix,
        kind,
        list(map(subject_of, failed)),
    )


def _out_of_memory(evidence: Evidence, errors: list[ErrorSummary]) -> Iterator[Finding]:
    summary = evidence.summary
    short = shortage(summary)
    since = takewhile(lambda span: not span.errors, reversed(evidence.timeline))
    carried_on = sum(bool(span.launches) for span in since) >= CARRIED_ON_SPANS
    failed = [] if carried_on else [process for process in summary.processes if shortage(process).failures]
    severity: Severity
    if any(process.exited for process in failed):
        severity, outcome = "critical", ", and the process exited"
    elif any(process.activity.quiet_s >= STOPPED_S for process in failed):
        severity, outcome = "warning", ", and the process has stopped working"
    elif short.failures < REPEATED_FAILURES:
        return
    else:
        severity, outcome = ("info", ", and retries succeeded") if short.retried else ("warning", "")
    memory = "pinned host" if short.on_host else "GPU"
    lines = _rows(summary, errors)
    if not short.on_host and (gpu := fullest(summary.gpus)):
        lines.append(f"{gpu_label(gpu)} peaked at {units.memory(gpu.memory_peak_bytes, gpu.memory_total_bytes)}")
    title = f"{units.counted(short.failures, 'call')} ran out of {memory} memory{outcome}"
    cause, fix = (
        ("pinned-memory", _PINNED_FIX) if short.on_host else ("out-of-memory", ERROR_ADVICE["out-of-memory"][1])
    )
    subjects = [subject_of(process) for process in summary.processes if shortage(process).failures]
    yield _finding(severity, title, lines, fix, cause, subjects)


def _xids(summary: Summary) -> Iterator[Finding]:
    """Only the gravest class, since one fault sets off several Xids."""
    for kind, (severity, what, fix) in XID_ADVICE.items():
        if seen := [(gpu, xid) for gpu in summary.gpus for xid in gpu.xids if explain_xid(xid.code)[0] == kind]:
            lines = [
                f"Xid {xid.code} on {gpu.uuid}, {units.counted(xid.count, 'time')}: {explain_xid(xid.code)[1]}"
                for gpu, xid in seen[:2]
            ]
            lines.append("An Xid names no process, and those from before the attach are unknown")
            gpus = list(dict.fromkeys(Subject(gpu=gpu.uuid) for gpu, _ in seen))
            yield _finding(
                severity,
                f"{gpu_label(seen[0][0])} reported Xid {seen[0][1].code}, {what}",
                lines,
                fix,
                "sticky" if kind == "application" else kind,
                gpus,
            )
            return


def _logged(summary: Summary, history: PodHistory) -> Iterator[Finding]:
    """The one that matters most of: what killed the container, and what this run has logged."""
    running = history.state == "running"
    fatal = pod_history.fatal_errors(history)
    logged = pod_history.logged_errors(history)
    # A process outlives a sticky error, but does no more work.
    stopped = summary.calls == ()
    live = [
        error
        for error in logged
        if running
        and not error.previous
        # Helper processes that have no GPU log set-up errors, while the job itself works.
        and not (pod_history.cause_of(error) == "set-up" and summary.calls)
        and (
            pod_history.is_recent(error.age_s)
            or (stopped and pod_history.cause_of(error) in ("sticky", "hardware", "nccl"))
        )
    ]
    severity: Severity
    if fatal and not running:
        severity, errors, title = "critical", fatal, "The container died of {what} {ended}"
    elif live:
        severity, errors, title = "warning", live, "The log reports {what} {logged}"
    elif fatal and history.termination:
        severity = "warning" if pod_history.is_recent(history.termination.age_s) else "info"
        errors, title = fatal, "The container restarted {ended} after {what}"
    elif logged:
        severity, errors, title = "info", logged, "The log reports {what} {logged}"
    else:
        return
    what, fix = ERROR_ADVICE[pod_history.cause_of(errors[0])]
    ended = pod_history.ago(history.termination.age_s if history.termination else None)
    lines = [f"Log: {e.text}" + (f" ({e.count:,} times)" if e.count > 1 else "") for e in errors[:2]]
    if errors is fatal and (raised := pod_history.exception_lines(history.exception)):
        lines[1:] = raised[1:2] if errors[0].text[:40] in raised[0] else raised[:2]
    yield _finding(
        severity,
        title.format(what=what, ended=ended, logged=pod_history.ago(errors[0].age_s)),
        [*lines, pod_history.ending(history) if errors is fatal else ""],
        f"{fix} The whole log: {pod_history.logs_command(summary.target, previous=errors[0].previous)}",
        pod_history.cause_of(errors[0]),
    )


RULE = Rule("cuda-errors", Kind.FAULT, check, counters=("faults",))
