"""`explain`: trace for a while, or read a recording, and say why."""

from typing import Annotated

import typer

from kubectl_gpudebug.commands import options

DEFAULT_DURATION_S = 15.0

Subject = Annotated[
    str | None,
    typer.Argument(
        metavar="TARGET|FILE", show_default=False, help="A pod, TYPE/NAME, a recording, or a job's folder of them."
    ),
]
Selector = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="SELECTOR", help="Trace all pods with these labels, as one job."),
]
AllPods = Annotated[bool, typer.Option("--all-pods", help="Trace all pods of TYPE/NAME, as one job.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before changing a job's pods.")]


def explain(
    target: Subject = None,
    selector: Selector = None,
    all_pods: AllPods = False,
    yes: Yes = False,
    container: options.Container = None,
    image: options.Image = None,
    duration_s: options.Duration = None,
    output: options.Output = options.OutputFormat.text,
    dry_run: options.DryRun = False,
    fail_on: options.FailOn = None,
    record: options.Record = None,
    overwrite: options.Overwrite = False,
    baseline: options.Baseline = None,
    save_baseline: options.SaveBaseline = None,
    tetragon: options.Tetragon = None,
    hubble: options.Hubble = None,
    pid: options.Pid = None,
    stacks: options.Stacks = True,
    layer: options.LayerChoice = options.Layer.driver,
    max_overhead_pct: options.MaxOverhead = 5.0,
    force: options.Force = False,
    trust_nvml: options.TrustNvml = False,
    allow_single_step: options.AllowSingleStep = False,
    attach_method: options.Method = options.AttachMethod.auto,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    as_user: options.AsUser = None,
    as_groups: options.AsGroups = None,
    debug: options.Debug = False,
) -> None:
    """Say why a pod or a whole job is slow, and how to fix it.

    Traces for 15 s, as attach does, or reads a recording. Ctrl-C ends the trace early, with a verdict. A pod that has
    crashed or cannot be traced is judged by its last termination, its events and its log. With -l or --all-pods,
    --record names a folder.

    \b
    Examples:
      kubectl gpu-debug explain trainer-0 -n ml
      kubectl gpu-debug explain job/llama --all-pods
      kubectl gpu-debug explain -l app=trainer --yes -o json --fail-on warning
    """
    from kubectl_gpudebug.cluster.kubeconfig import ClusterFlags
    from kubectl_gpudebug.commands.explain_one import Delivery, explain_live, explain_recording
    from kubectl_gpudebug.commands.job_folder import is_job_folder
    from kubectl_gpudebug.commands.outcome import THRESHOLD_MET, meets
    from kubectl_gpudebug.commands.security_files import SecurityFiles
    from kubectl_gpudebug.commands.tracing import choose_subject, recording_named
    from kubectl_gpudebug.records.control import TraceRequest

    if [target, selector, pid].count(None) != 2:
        raise typer.BadParameter("give one of a TARGET, a FILE, -l SELECTOR or --pid")
    if all_pods and pid:
        raise typer.BadParameter("--all-pods needs a TYPE/NAME, such as job/NAME")
    path = recording_named(target) if target and not all_pods else None
    if path and (record or dry_run or duration_s):
        raise typer.BadParameter(f"{path} is a recording, so it takes no --record, --dry-run or --duration")

    cluster = ClusterFlags(namespace, context, kubeconfig, as_user, tuple(as_groups or ()))
    request = TraceRequest(
        duration_s=duration_s or DEFAULT_DURATION_S,
        force=force,
        trust_nvml=trust_nvml,
        allow_single_step=allow_single_step,
        attach_method=attach_method.value,
        layer=layer.value,
        max_overhead_pct=max_overhead_pct,
        stacks=stacks,
    )
    security = SecurityFiles(baseline, save_baseline, tetragon, hubble, overwrite=overwrite)
    delivery = Delivery(output, security, record, overwrite)
    if selector is not None or all_pods:
        from kubectl_gpudebug.commands.explain_job import JobChoice, check_job, explain_job

        job = JobChoice(target, selector, container, image, cluster)
        if dry_run:
            check_job(job, request)
            return
        summary = explain_job(job, request, delivery, yes=yes)
    elif path and is_job_folder(path):
        from kubectl_gpudebug.commands.explain_job import explain_folder

        summary = explain_folder(path, delivery)
    elif path:
        summary = explain_recording(path, delivery)
    elif dry_run:
        from kubectl_gpudebug.commands.dry_run import print_dry_run

        print_dry_run(choose_subject(target, pid, container, image, cluster), request, output)
        return
    else:
        summary = explain_live(choose_subject(target, pid, container, image, cluster), request, delivery)
    if fail_on and meets(fail_on, summary.verdict, (finding.severity for finding in summary.findings)):
        raise typer.Exit(THRESHOLD_MET)
