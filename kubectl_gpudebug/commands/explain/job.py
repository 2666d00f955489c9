"""`explain` for all the pods of a job."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import typer

from kubectl_gpudebug.analysis.job.roster import Roster
from kubectl_gpudebug.analysis.job.verdict import Job, judge_job
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.cluster.attach.image import has_image
from kubectl_gpudebug.cluster.attach.job_pods import find_job
from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, load_context
from kubectl_gpudebug.cluster.client.objects import POD
from kubectl_gpudebug.commands.explain.one import Delivery
from kubectl_gpudebug.commands.files import job_folder
from kubectl_gpudebug.commands.files.recording import open_recording, recording_to
from kubectl_gpudebug.commands.option_groups import Route
from kubectl_gpudebug.commands.options import OutputFormat
from kubectl_gpudebug.commands.parallel_traces import STARTS_AT_ONCE, Result, Wrap, trace_together
from kubectl_gpudebug.commands.progress import SharedProgress, StderrProgress, confirm, say
from kubectl_gpudebug.commands.tracing import LOOKING_UP, FoundPod, reference_in
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.units import listed
from kubectl_gpudebug.views.job import print_job, roster_lines
from kubectl_gpudebug.views.job_json import print_job_json, print_job_ndjson

_PRINTERS = {OutputFormat.text: print_job, OutputFormat.json: print_job_json, OutputFormat.ndjson: print_job_ndjson}
_REFUSALS_AT_MOST = 3
_UNCHANGED = "No pod was changed."


@dataclass(frozen=True)
class JobChoice:
    target: str | None
    selector: str | None
    container: str | None
    image: str | None
    cluster: ClusterFlags
    route: Route


def explain_job(choice: JobChoice, request: TraceRequest, delivery: Delivery, *, yes: bool) -> Summary:
    roster, pods = _find(choice)
    running = sum(member.state == "running" for member in roster.members)
    if running and has_image(choice.image, pods[0].api.context):
        _ask(units.counted(running, "pod"), choice.route, yes=yes)
    with contextlib.ExitStack() as cleanup:
        recorders = _record(delivery.record, roster, delivery.overwrite, cleanup) if delivery.record else []
        wraps = [_chained(delivery.security.added_to, recorder) for recorder in recorders]
        results = trace_together(pods, request, wraps or [delivery.security.added_to] * len(pods))
    job = _deliver(roster, [result.summary for result in results], delivery)
    _report(job, results)
    return job.summary


def explain_folder(folder: Path, delivery: Delivery) -> Summary:
    roster = job_folder.read_roster(folder)
    sources = map(open_recording, job_folder.recordings_in(folder, roster))
    return _deliver(roster, [summarize(delivery.security.added_to(source)) for source in sources], delivery).summary


def check_job(choice: JobChoice, request: TraceRequest) -> None:
    """--dry-run."""
    roster, pods = _find(choice)

    progress = SharedProgress(with_notes=False)

    def refusal(found: FoundPod) -> GpuDebugError | None:
        try:
            found.plan(request, progress).check()
        except GpuDebugError as error:
            return found.advise(error)
        return None

    with ThreadPoolExecutor(STARTS_AT_ONCE) as pool:
        refusals = list(pool.map(refusal, pods))
    passed = f"the checks passed for {refusals.count(None)} of {units.counted(len(pods), 'pod')}"
    if any(refusals):
        raise GpuDebugError(passed, "\n".join([_UNCHANGED, *_refusal_lines(roster, refusals)]))
    say(f"{passed.capitalize()}. {_UNCHANGED}")


def _find(choice: JobChoice) -> tuple[Roster, list[FoundPod]]:
    wanted = reference_in(choice.target) if choice.target else (choice.selector or "").strip()
    if not wanted:
        raise typer.BadParameter("an empty selector would match every pod", param_hint="--selector")
    if not isinstance(wanted, str) and wanted.kind is POD:
        raise typer.BadParameter("--all-pods needs a TYPE/NAME, such as job/NAME, and this is one pod")
    api = Api(load_context(choice.cluster))
    with StderrProgress().if_slow(LOOKING_UP):
        roster, pods = find_job(api, wanted)
    say("\n".join(roster_lines(roster)))
    return roster, [FoundPod(api, pod, choice.container, choice.image, choice.route) for pod in pods]


def _ask(pods: str, route: Route, *, yes: bool) -> None:
    if yes:
        return
    if route.from_node:
        effect, question = "starts privileged pods", f"Start a privileged pod beside each of {pods}?"
        note = "The job's pods are not changed, and the agents' pods are deleted afterwards."
    else:
        effect, question = "changes its pods", f"Add a privileged debug container to {pods}?"
        note = "Nothing restarts, but a debug container's entry stays in its pod's spec."
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise GpuDebugError(
            f"tracing a job {effect}, and there is no terminal to confirm that on",
            f"{_UNCHANGED} Add --yes to go ahead, or --dry-run to run the checks alone.",
        )
    say(note)
    if not confirm(question):
        raise GpuDebugError("not confirmed", _UNCHANGED)


def _record(folder: Path, roster: Roster, overwrite: bool, cleanup: contextlib.ExitStack) -> list[Wrap]:
    output = job_folder.prepare_folder(folder, overwrite=overwrite)
    paths = job_folder.recordings_in(folder, roster)
    recorders = [cleanup.enter_context(recording_to(path, overwrite=overwrite)) for path in paths]
    job_folder.write_roster(output, roster)
    return recorders


def _chained(first: Wrap, second: Wrap) -> Wrap:
    return lambda source: second(first(source))


def _deliver(roster: Roster, summaries: Sequence[Summary], delivery: Delivery) -> Job:
    job = judge_job(roster, summaries)
    _PRINTERS[delivery.output](job, sys.stdout)
    if traced := [summary for summary in summaries if summary.duration_s]:
        delivery.security.save(*traced)
    return job


def _report(job: Job, results: Sequence[Result]) -> None:
    """Raises if no pod was traced and their histories gave no answer."""
    remains = _UNCHANGED
    if changed := sum(result.changed_pod for result in results):
        remains = (
            f"The debug containers in {units.counted(changed, 'pod')} exit by themselves about a minute after their "
            "last use. Kubernetes keeps their entries in the pods' specs until the pods are deleted."
        )
    members = job.roster.members
    refusals = [r.refusal if member.state == "running" else None for member, r in zip(members, results, strict=True)]
    lines = "\n".join([*_refusal_lines(job.roster, refusals), *_cut_short_lines(job.roster, results), remains])
    if job.summary.verdict != "problem" and not job.summary.duration_s:
        raise GpuDebugError("none of the pods could be traced", lines)
    say(lines)


def _cut_short_lines(roster: Roster, results: Sequence[Result]) -> Iterator[str]:
    alike: dict[str, list[tuple[str, GpuDebugError]]] = defaultdict(list)
    for member, result in zip(roster.members, results, strict=True):
        if result.cut_short:
            alike[result.cut_short.reason].append((member.pod, result.cut_short))
    for cut in alike.values():
        pod, first = cut[0]
        told = f"Cut short: {listed([pod for pod, _ in cut])}. In {pod}, {first.cause}\n{first.next_step}"
        yield told.replace("\n", "\n  ")


def _refusal_lines(roster: Roster, refusals: Iterable[GpuDebugError | None]) -> list[str]:
    alike: dict[str, list[tuple[str, GpuDebugError]]] = defaultdict(list)
    for member, refusal in zip(roster.members, refusals, strict=True):
        if refusal:
            alike[refusal.cause.replace(member.pod, "")].append((member.pod, refusal))
    lines = []
    for refused in list(alike.values())[:_REFUSALS_AT_MOST]:
        first = refused[0][1]
        told = f"Cannot trace {listed([pod for pod, _ in refused])}: {first.cause}\n{first.next_step}"
        lines.append(told.replace("\n", "\n  "))
    rest = len(alike) - _REFUSALS_AT_MOST
    return [*lines, f"and {units.counted(rest, 'other reason')}"] if rest > 0 else lines
