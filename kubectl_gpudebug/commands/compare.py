"""`compare`: what changed between two pods or recordings, and why."""

from enum import StrEnum, auto
from typing import Annotated

import typer

from kubectl_gpudebug.commands import options
from kubectl_gpudebug.commands.explain.verb import DEFAULT_DURATION_S
from kubectl_gpudebug.commands.option_groups import Access, Probes, Route, with_groups


class Level(StrEnum):
    regression = auto()
    inconclusive = auto()


First = Annotated[
    str, typer.Argument(metavar="BEFORE", show_default=False, help="A pod, TYPE/NAME, a recording or a profiler trace.")
]
Second = Annotated[str, typer.Argument(metavar="AFTER", show_default=False, help="Another, judged against the first.")]
Output = Annotated[options.TextOrJson, typer.Option("--output", "-o", help="json includes both summaries.")]
FailOn = Annotated[
    Level | None,
    typer.Option("--fail-on", help="Exit with 3 if AFTER is worse; with inconclusive, also if that cannot be told."),
]


@with_groups
def compare(
    a: First,
    b: Second,
    *,
    container: options.Container = None,
    image: options.Image = None,
    duration_s: options.Duration = None,
    output: Output = options.TextOrJson.text,
    fail_on: FailOn = None,
    route: Route,
    probes: Probes,
    access: Access,
    debug: options.Debug = False,
) -> None:
    """Say whether a pod or recording is faster or slower than another, and why.

    Pods are traced at the same time, for 15 s, as attach does. Ctrl-C ends the traces early, with an answer.

    \b
    Examples:
      kubectl gpu-debug compare vllm-0 vllm-1 -n serving
      kubectl gpu-debug compare yesterday.gpudebug trainer-0
      kubectl gpu-debug compare before.json.gz after.json.gz --fail-on regression
    """
    import sys
    from pathlib import Path

    from kubectl_gpudebug.analysis.comparison.answer import compare_summaries
    from kubectl_gpudebug.commands.exit_status import THRESHOLD_MET
    from kubectl_gpudebug.commands.files.saved_trace import saved_trace_named
    from kubectl_gpudebug.commands.parallel_traces import summarize_together
    from kubectl_gpudebug.commands.progress import say
    from kubectl_gpudebug.commands.tracing import FoundPod, PodChoice, find_pod
    from kubectl_gpudebug.errors import GpuDebugError
    from kubectl_gpudebug.views.comparison import print_comparison
    from kubectl_gpudebug.views.json import print_json

    cluster = access.cluster()

    def resolve(argument: str) -> tuple[str, Path | FoundPod]:
        if path := saved_trace_named(argument):
            return argument, path
        found = find_pod(PodChoice(argument, container, image, cluster, route))
        return found.pod.name, found

    (a, subject_a), (b, subject_b) = resolve(a), resolve(b)
    subjects = [subject_a, subject_b]
    if subject_a == subject_b or (a == b and type(subject_a) is type(subject_b)):
        raise typer.BadParameter(f"BEFORE and AFTER are both {a}; name two pods or recordings")
    if (duration_s or route.from_node) and not any(isinstance(subject, FoundPod) for subject in subjects):
        raise typer.BadParameter("both are recordings, so they take no --duration or --via")
    request = probes.request(duration_s or DEFAULT_DURATION_S)
    first, second = summarize_together(subjects, request)
    profiles = [Path(each.summary.target.profile or "").name for each in (first, second)]
    if all(profiles) and len(set(profiles)) == 2:
        a, b = profiles  # the answer names them many times, and their folders are long
    comparison = compare_summaries(a, first.summary, b, second.summary)
    if output is options.TextOrJson.json:
        print_json(comparison, sys.stdout)
    else:
        print_comparison(comparison)
    sides = ((a, first), (b, second))
    for name, result in sides:
        if failure := result.cut_short:
            say(f"{name} was cut short: {failure.cause}\n{failure.next_step}".replace("\n", "\n  "))
        if result.remains:
            say(f"{name}: {result.remains}")
    for name, result in sides:
        if refusal := result.refusal:
            raise GpuDebugError(f"{name} was not traced: {refusal.cause}", refusal.next_step, reason=refusal.reason)
    change = comparison.change
    if fail_on and (change.regression or (fail_on is Level.inconclusive and change.result == "unclear")):
        raise typer.Exit(THRESHOLD_MET)
