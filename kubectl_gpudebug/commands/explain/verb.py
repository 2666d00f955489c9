"""`explain`: trace for a while, or read a recording, and say why."""

from typing import Annotated

import typer

from kubectl_gpudebug.commands import options
from kubectl_gpudebug.commands.option_groups import Access, Files, Probes, Route, with_groups

DEFAULT_DURATION_S = 15.0

Subject = Annotated[
    str | None,
    typer.Argument(
        metavar="TARGET|FILE",
        show_default=False,
        help="A pod, TYPE/NAME, a recording, a profiler trace, or a folder of either.",
    ),
]
Selector = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="SELECTOR", help="Trace all pods with these labels, as one job."),
]
AllPods = Annotated[bool, typer.Option("--all-pods", help="Trace all pods of TYPE/NAME, as one job.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before changing a job's pods.")]


@with_groups
def explain(
    target: Subject = None,
    *,
    selector: Selector = None,
    all_pods: AllPods = False,
    yes: Yes = False,
    container: options.Container = None,
    image: options.Image = None,
    duration_s: options.Duration = None,
    output: options.Output = options.OutputFormat.text,
    dry_run: options.DryRun = False,
    fail_on: options.FailOn = None,
    files: Files,
    pid: options.Pid = None,
    route: Route,
    probes: Probes,
    access: Access,
    debug: options.Debug = False,
) -> None:
    """Say why a pod or a whole job is slow, and how to fix it.

    Traces for 15 s, as attach does, or reads a recording or a PyTorch profiler trace. Ctrl-C ends the trace early,
    with a verdict. A pod that has crashed or cannot be traced is judged by its last termination, its events and its
    log. With -l or --all-pods, --record names a folder.

    \b
    Examples:
      kubectl gpu-debug explain trainer-0 -n ml
      kubectl gpu-debug explain job/llama --all-pods
      kubectl gpu-debug explain trace.json.gz
      kubectl gpu-debug explain -l app=trainer --yes -o json --fail-on warning
    """
    from kubectl_gpudebug.commands.exit_status import THRESHOLD_MET, meets
    from kubectl_gpudebug.commands.explain.one import Delivery, explain_live, explain_recording
    from kubectl_gpudebug.commands.files.job_folder import is_job_folder
    from kubectl_gpudebug.commands.files.saved_trace import saved_trace_named
    from kubectl_gpudebug.commands.tracing import choose_subject

    if [target, selector, pid].count(None) != 2:
        raise typer.BadParameter("give one of a TARGET, a FILE, -l SELECTOR or --pid")
    if all_pods and pid:
        raise typer.BadParameter("--all-pods needs a TYPE/NAME, such as job/NAME")
    path = saved_trace_named(target) if target and not all_pods else None
    if path and (files.record or dry_run or duration_s or route.from_node):
        raise typer.BadParameter(f"{path} is a recording, so it takes no --record, --dry-run, --duration or --via")

    cluster = access.cluster()
    request = probes.request(duration_s or DEFAULT_DURATION_S)
    delivery = Delivery(output, files.security(), files.record, files.overwrite)
    if selector is not None or all_pods:
        from kubectl_gpudebug.commands.explain.job import JobChoice, check_job, explain_job

        job = JobChoice(target, selector, container, image, cluster, route)
        if dry_run:
            check_job(job, request)
            return
        summary = explain_job(job, request, delivery, yes=yes)
    elif path and is_job_folder(path):
        from kubectl_gpudebug.commands.explain.job import explain_folder

        summary = explain_folder(path, delivery)
    elif path:
        summary = explain_recording(path, delivery)
    elif dry_run:
        from kubectl_gpudebug.commands.dry_run import print_dry_run

        print_dry_run(choose_subject(target, pid, container, image, cluster, route), request, output)
        return
    else:
        summary = explain_live(choose_subject(target, pid, container, image, cluster, route), request, delivery)
    if fail_on and meets(fail_on, summary.verdict, (finding.severity for finding in summary.findings)):
        raise typer.Exit(THRESHOLD_MET)
