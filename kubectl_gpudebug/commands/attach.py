"""`attach`: trace a pod or a local process, live."""

import typer

from kubectl_gpudebug.commands import options


def attach(
    target: options.Target = None,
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
    """Watch a running pod's CUDA calls and GPUs, live.

    Adds a privileged ephemeral container to the pod, without restarting it. The container exits by itself, but its
    entry stays in the pod's spec until the pod is deleted. Ctrl-C ends the trace and prints its summary.

    \b
    Examples:
      kubectl gpu-debug attach trainer-0 -n ml
      kubectl gpu-debug attach deploy/vllm --duration 30s -o json
    """
    from kubectl_gpudebug.cluster.kubeconfig import ClusterFlags
    from kubectl_gpudebug.commands.display import is_full_screen, load_view
    from kubectl_gpudebug.commands.dry_run import print_dry_run
    from kubectl_gpudebug.commands.outcome import THRESHOLD_MET, meets, report_end
    from kubectl_gpudebug.commands.progress import say
    from kubectl_gpudebug.commands.recording import recording_to
    from kubectl_gpudebug.commands.security_files import SecurityFiles
    from kubectl_gpudebug.commands.tracing import choose_subject, open_trace
    from kubectl_gpudebug.records.control import TraceRequest

    cluster = ClusterFlags(namespace, context, kubeconfig, as_user, tuple(as_groups or ()))
    subject = choose_subject(target, pid, container, image, cluster)
    request = TraceRequest(
        duration_s=duration_s,
        force=force,
        trust_nvml=trust_nvml,
        allow_single_step=allow_single_step,
        attach_method=attach_method.value,
        layer=layer.value,
        max_overhead_pct=max_overhead_pct,
        stacks=stacks,
    )
    if dry_run:
        print_dry_run(subject, request, output)
        return

    security = SecurityFiles(baseline, save_baseline, tetragon, hubble, overwrite=overwrite)
    with (
        recording_to(record, overwrite=overwrite) as recorded,
        open_trace(subject, request, meanwhile=lambda: load_view(output)) as trace,
    ):
        if not is_full_screen(output):
            say(f"Tracing {trace.subject} " + (f"for {duration_s:g} s" if duration_s else "until Ctrl-C"))
        summary = load_view(output)(recorded(security.added_to(trace.source)))
    security.save(summary)
    report_end(summary.end, trace.remains)
    if fail_on and meets(fail_on, summary.verdict, (finding.severity for finding in summary.findings)):
        raise typer.Exit(THRESHOLD_MET)
