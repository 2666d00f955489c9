"""`explain` for one pod, process or recording."""

import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

from kubectl_gpudebug.analysis.job.verdict import is_lone_rank
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.cluster.client.containers import choose_container
from kubectl_gpudebug.commands.display import View, load_view
from kubectl_gpudebug.commands.exit_status import report_end, report_refusal
from kubectl_gpudebug.commands.files.recording import recording_to
from kubectl_gpudebug.commands.files.saved_trace import open_saved
from kubectl_gpudebug.commands.files.security import SecurityFiles
from kubectl_gpudebug.commands.options import OutputFormat
from kubectl_gpudebug.commands.pod_records import PodRecords
from kubectl_gpudebug.commands.progress import StderrProgress, say, say_tracing
from kubectl_gpudebug.commands.signals import interrupted_by_sigterm, stopping_on_signals
from kubectl_gpudebug.commands.stdout import rescue_results
from kubectl_gpudebug.commands.tracing import OpenTrace, PodChoice, find_pod, open_trace
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.source import RecordSource

_WHOLE_JOB = (
    "This pod has peers, and waiting for one looks like work from here. "
    "To see the whole job, run explain with -l SELECTOR, or on job/NAME with --all-pods."
)


@dataclass(frozen=True)
class Delivery:
    """Where the answer goes."""

    output: OutputFormat
    security: SecurityFiles
    record: Path | None
    overwrite: bool


def explain_recording(path: Path, delivery: Delivery) -> Summary:
    summary = _view(delivery.output)(delivery.security.added_to(open_saved(path)))
    delivery.security.save(summary)
    return summary


def explain_live(subject: PodChoice | int, request: TraceRequest, delivery: Delivery) -> Summary:
    refusal = None
    with contextlib.ExitStack() as cleanup:
        recorded = cleanup.enter_context(recording_to(delivery.record, overwrite=delivery.overwrite))
        if isinstance(subject, int):
            trace = cleanup.enter_context(open_trace(subject, request))
        else:
            trace, refusal = _examine(subject, request, delivery.output, cleanup)
        if not refusal:
            say_tracing(trace.subject, request.duration_s)
        summary = _view(delivery.output)(recorded(delivery.security.added_to(trace.source)))
    if refusal:
        report_refusal(refusal, trace.remains, answered=summary.verdict == "problem")
    else:
        delivery.security.save(summary)
        if summary.target.pod and not summary.target.workload and is_lone_rank(summary):
            say(_WHOLE_JOB)
        report_end(summary.end, trace.remains, from_node=summary.target.via == "node", advise=trace.advise)
    return summary


def _examine(
    choice: PodChoice, request: TraceRequest, output: OutputFormat, cleanup: contextlib.ExitStack
) -> tuple[OpenTrace, GpuDebugError | None]:
    found = find_pod(choice)
    choose_container(found.pod, found.container)  # without one there is no history to answer from
    records = PodRecords(found, request, StderrProgress())
    try:
        with interrupted_by_sigterm():
            source = cleanup.enter_context(records.open(meanwhile=lambda: _view(output)))
    except KeyboardInterrupt:
        source = records.give_up(GpuDebugError("interrupted before the trace began", ""))
    cleanup.enter_context(stopping_on_signals(source.stop))
    rescue_results(source.stop)
    return OpenTrace(source, records.subject, records.remains(), found.advise), records.refusal


def _view(output: OutputFormat) -> View:
    if output is not OutputFormat.text:
        return load_view(output)

    from kubectl_gpudebug.views.explanation import print_explanation

    def view(source: RecordSource) -> Summary:
        summary = summarize(source)
        print_explanation(summary, sys.stdout)
        return summary

    return view
