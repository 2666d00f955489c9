"""`monitor`: the always-on DaemonSet, with its dashboard and alerts."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kubectl_gpudebug.commands import options
from kubectl_gpudebug.commands.monitor import flags
from kubectl_gpudebug.monitor.manifest.settings import (
    DEFAULT_MEMORY_LIMIT_MIB,
    DEFAULT_NAMESPACE,
    DEFAULT_OVERHEAD_PCT,
    Settings,
)

# Typer parses a default as it parses what is typed, and shows it as it is written.
_TIMEOUT: Any = "5m"
_MEMORY_LIMIT: Any = f"{DEFAULT_MEMORY_LIMIT_MIB}Mi"

monitor = typer.Typer(
    name="monitor", no_args_is_help=True, help="Watch every GPU pod all the time, for top and Prometheus."
)


@monitor.command()
def install(
    typed: typer.Context,
    image: options.Image = None,
    namespace: flags.Namespace = None,
    node_selector: flags.NodeSelector = None,
    only_namespaces: flags.OnlyNamespaces = None,
    skip_namespaces: flags.SkipNamespaces = None,
    max_overhead_pct: options.MaxOverhead = DEFAULT_OVERHEAD_PCT,
    memory_limit_mib: flags.MemoryLimit = _MEMORY_LIMIT,
    priority_class: flags.PriorityClass = None,
    pull_secrets: flags.PullSecrets = None,
    pod_monitor: flags.PodMonitor = False,
    pod_monitor_labels: flags.PodMonitorLabels = None,
    scrape_annotations: flags.ScrapeAnnotations = None,
    otlp_endpoint: flags.OtlpEndpoint = None,
    otel: flags.Otel = None,
    otel_secret: flags.OtelSecret = None,
    nvml_directory: flags.NvmlDirectory = None,
    allow_single_step: options.AllowSingleStep = False,
    dry_run: flags.DryRun = False,
    wait: flags.Wait = True,
    timeout_s: flags.Timeout = _TIMEOUT,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    as_user: options.AsUser = None,
    as_groups: options.AsGroups = None,
    debug: options.Debug = False,
) -> None:
    """Run the monitor on every GPU node, or change its settings.

    Adds a DaemonSet of privileged pods, and changes no other pod. The flags are the whole of its settings: one that
    you leave out goes back to its default.

    \b
    Examples:
      kubectl gpu-debug monitor install --pod-monitor
      kubectl gpu-debug monitor install --node-selector pool=gpu --only-namespace ml,serving
    """
    from kubectl_gpudebug.commands.monitor.cluster import connect, run_install

    settings = _settings(typed)
    api = connect(context, kubeconfig, as_user, as_groups)
    run_install(api, settings, dry_run=dry_run, wait_s=timeout_s if wait else None)


@monitor.command()
def status(
    namespace: flags.AnyNamespace = None,
    output: Annotated[flags.StatusFormat, typer.Option("--output", "-o", help="The format.")] = flags.StatusFormat.text,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    as_user: options.AsUser = None,
    as_groups: options.AsGroups = None,
    debug: options.Debug = False,
) -> None:
    """Show where the monitor runs, and why it does not.

    Exits with 1 unless it is installed and ready on every node that it selects.
    """
    from kubectl_gpudebug.commands.monitor.cluster import connect, run_status

    if not run_status(connect(context, kubeconfig, as_user, as_groups), namespace, output):
        raise typer.Exit(1)


@monitor.command()
def uninstall(
    namespace: flags.AnyNamespace = None,
    dry_run: flags.DryRun = False,
    wait: flags.Wait = True,
    timeout_s: flags.Timeout = _TIMEOUT,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    as_user: options.AsUser = None,
    as_groups: options.AsGroups = None,
    debug: options.Debug = False,
) -> None:
    """Remove the monitor.

    Its namespace goes too, if it was created for the monitor and holds nothing else.
    """
    from kubectl_gpudebug.commands.monitor.cluster import connect, run_uninstall

    api = connect(context, kubeconfig, as_user, as_groups)
    run_uninstall(api, namespace, dry_run=dry_run, wait_s=timeout_s if wait else None)


@monitor.command()
def manifest(
    typed: typer.Context,
    image: options.Image = None,
    namespace: flags.Namespace = None,
    create_namespace: Annotated[
        bool | None,
        typer.Option(
            "--create-namespace/--no-create-namespace",
            show_default=False,
            help="Include the namespace, labelled to admit privileged pods. Default: unless -n names one.",
        ),
    ] = None,
    node_selector: flags.NodeSelector = None,
    only_namespaces: flags.OnlyNamespaces = None,
    skip_namespaces: flags.SkipNamespaces = None,
    max_overhead_pct: options.MaxOverhead = DEFAULT_OVERHEAD_PCT,
    memory_limit_mib: flags.MemoryLimit = _MEMORY_LIMIT,
    priority_class: flags.PriorityClass = None,
    pull_secrets: flags.PullSecrets = None,
    pod_monitor: flags.PodMonitor = False,
    pod_monitor_labels: flags.PodMonitorLabels = None,
    scrape_annotations: flags.ScrapeAnnotations = None,
    otlp_endpoint: flags.OtlpEndpoint = None,
    otel: flags.Otel = None,
    otel_secret: flags.OtelSecret = None,
    nvml_directory: flags.NvmlDirectory = None,
    allow_single_step: options.AllowSingleStep = False,
    output: flags.Document = flags.DocumentFormat.yaml,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    debug: options.Debug = False,
) -> None:
    """Print what install would apply. Needs no cluster.

    \b
    Example:
      kubectl gpu-debug monitor manifest --pod-monitor | kubectl apply -f -
    """
    from kubectl_gpudebug.commands.monitor.documents import print_objects
    from kubectl_gpudebug.monitor.manifest.objects import manifests

    # Applied to a namespace that exists, ours would lift its Pod Security level.
    with_namespace = namespace is None if create_namespace is None else create_namespace
    print_objects(manifests(_settings(typed), with_namespace=with_namespace), output)


@monitor.command()
def dashboard(debug: options.Debug = False) -> None:
    """Print a Grafana dashboard, as JSON.

    It puts CUDA errors, launch latency and transfer rates beside DCGM's utilisation, power and temperature, by pod.

    \b
    Example:
      kubectl gpu-debug monitor dashboard > gpu-debug.json
    """
    from kubectl_gpudebug.commands.monitor.documents import print_objects
    from kubectl_gpudebug.monitor.dashboard.model import dashboard

    print_objects([dashboard()], flags.DocumentFormat.json)


@monitor.command()
def alerts(
    as_object: Annotated[
        bool, typer.Option("--prometheus-rule", help="Print a PrometheusRule, for the Prometheus Operator.")
    ] = False,
    labels: flags.RuleLabels = None,
    namespace: flags.Namespace = None,
    output: flags.Document = flags.DocumentFormat.yaml,
    debug: options.Debug = False,
) -> None:
    """Print Prometheus alert rules, each with the command to run.

    \b
    Examples:
      kubectl gpu-debug monitor alerts > gpu-debug.rules.yml
      kubectl gpu-debug monitor alerts --prometheus-rule --label release=prometheus | kubectl apply -f -
    """
    from kubectl_gpudebug.commands.monitor.documents import print_objects
    from kubectl_gpudebug.monitor.alerts import prometheus_rule, rule_file

    if labels and not as_object:
        raise typer.BadParameter("--label labels a PrometheusRule, so it needs --prometheus-rule")
    home = namespace or DEFAULT_NAMESPACE
    print_objects([prometheus_rule(home, flags.split_pairs(labels)) if as_object else rule_file(home)], output)


def _settings(typed: typer.Context) -> Settings:
    """From the flags that `install` and `manifest` share."""
    from kubectl_gpudebug.cluster.image import context_if_any, resolve_image
    from kubectl_gpudebug.cluster.kubeconfig import ClusterFlags

    given = typed.params
    only, skipped = flags.split_lists(given["only_namespaces"]), flags.split_lists(given["skip_namespaces"])
    if both := set(only) & set(skipped):
        raise typer.BadParameter(f"--only-namespace and --skip-namespace both name {', '.join(sorted(both))}")
    pod_monitor = given["pod_monitor"] or bool(given["pod_monitor_labels"])
    kubeconfig = Path(given["kubeconfig"]) if given["kubeconfig"] else None
    context = context_if_any(ClusterFlags(context=given["context"], kubeconfig=kubeconfig))
    endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": given["otlp_endpoint"]} if given["otlp_endpoint"] else {}
    return Settings(
        node_selector=tuple(each for text in given["node_selector"] or () for each in flags.parse_node_selector(text)),
        image=resolve_image(given["image"], context).name,
        namespace=given["namespace"] or DEFAULT_NAMESPACE,
        only_namespaces=only,
        skip_namespaces=skipped,
        max_overhead_pct=given["max_overhead_pct"],
        memory_limit_mib=given["memory_limit_mib"],
        priority_class=given["priority_class"],
        pull_secrets=flags.split_lists(given["pull_secrets"]),
        nvml_directory=given["nvml_directory"],
        allow_single_step=given["allow_single_step"],
        otel=flags.split_pairs(given["otel"]) | endpoint,
        otel_secret=given["otel_secret"],
        scrape_annotations=not pod_monitor if given["scrape_annotations"] is None else given["scrape_annotations"],
        pod_monitor=pod_monitor,
        pod_monitor_labels=flags.split_pairs(given["pod_monitor_labels"]),
    )
