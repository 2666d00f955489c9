"""`attach`: trace a pod or a local process, live."""

import typer

from kubectl_gpudebug.commands import options
from kubectl_gpudebug.commands.option_groups import Access, Files, Probes, Route, with_groups


@with_groups
def attach(
    target: options.Target = None,
    *,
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
    """Watch a running pod's CUDA calls and GPUs, live.

    Adds a privileged ephemeral container to the pod, without restarting it. The container exits by itself, but its
    entry stays in the pod's spec until the pod is deleted. --via node leaves the pod alone, and traces it from its
    node. Ctrl-C ends the trace and prints its summary.

    \b
    Examples:
      kubectl gpu-debug attach trainer-0 -n ml
      kubectl gpu-debug attach deploy/vllm --duration 30s -o json
      kubectl gpu-debug attach trainer-0 -n prod --via node --agent-namespace kube-system
    """
    from kubectl_gpudebug.commands.display import is_full_screen, load_view
    from kubectl_gpudebug.commands.dry_run import print_dry_run
    from kubectl_gpudebug.commands.exit_status import THRESHOLD_MET, meets, report_end
    from kubectl_gpudebug.commands.files.recording import recording_to
    from kubectl_gpudebug.commands.progress import say_tracing
    from kubectl_gpudebug.commands.tracing import choose_subject, open_trace

    cluster = access.cluster()
    subject = choose_subject(target, pid, container, image, cluster, route)
    request = probes.request(duration_s)
    if dry_run:
        print_dry_run(subject, request, output)
        return

    security = files.security()
    with (
        recording_to(files.record, overwrite=files.overwrite) as recorded,
        open_trace(subject, request, meanwhile=lambda: load_view(output)) as trace,
    ):
        if not is_full_screen(output):
            say_tracing(trace.subject, duration_s)
        summary = load_view(output, trace.is_overdue)(recorded(security.added_to(trace.source)))
    security.save(summary)
    report_end(summary.end, trace.remains, from_node=route.from_node, advise=trace.advise)
    if fail_on and meets(fail_on, summary.verdict, (finding.severity for finding in summary.findings)):
        raise typer.Exit(THRESHOLD_MET)
