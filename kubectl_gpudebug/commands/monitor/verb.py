"""`monitor`: the always-on DaemonSet, with its dashboard and alerts."""

from typing import Annotated, Any

import typer

from kubectl_gpudebug.commands import options
from kubectl_gpudebug.commands.monitor import flags
from kubectl_gpudebug.commands.monitor.groups import AnyNamespace, Choices, OwnNamespace
from kubectl_gpudebug.commands.option_groups import Access, with_groups
from kubectl_gpudebug.monitor.manifest.settings import DEFAULT_NAMESPACE

_TIMEOUT: Any = "5m"  # typer parses a default as it parses what is typed, and shows it as it is written

monitor = typer.Typer(
    name="monitor", no_args_is_help=True, help="Watch every GPU pod all the time, for top and Prometheus."
)


@monitor.command()
@with_groups
def install(
    *,
    image: options.Image = None,
    choices: Choices,
    dry_run: flags.DryRun = False,
    wait: flags.Wait = True,
    timeout_s: flags.Timeout = _TIMEOUT,
    access: OwnNamespace,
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

    settings = choices.settings(image, access.cluster())
    api = connect(access.cluster())
    run_install(api, settings, dry_run=dry_run, wait_s=timeout_s if wait else None)


@monitor.command()
@with_groups
def status(
    *,
    output: flags.Status = options.TextOrJson.text,
    access: AnyNamespace,
    debug: options.Debug = False,
) -> None:
    """Show where the monitor runs, and why it does not.

    Exits with 1 unless it is installed and ready on every node that it selects.
    """
    from kubectl_gpudebug.commands.monitor.cluster import connect, run_status

    if not run_status(connect(access.cluster()), access.namespace, output):
        raise typer.Exit(1)


@monitor.command()
@with_groups
def uninstall(
    *,
    dry_run: flags.DryRun = False,
    wait: flags.Wait = True,
    timeout_s: flags.Timeout = _TIMEOUT,
    access: AnyNamespace,
    debug: options.Debug = False,
) -> None:
    """Remove the monitor.

    Its namespace goes too, if it was created for the monitor and holds nothing else.
    """
    from kubectl_gpudebug.commands.monitor.cluster import connect, run_uninstall

    api = connect(access.cluster())
    run_uninstall(api, access.namespace, dry_run=dry_run, wait_s=timeout_s if wait else None)


@monitor.command()
@with_groups
def manifest(
    *,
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
    choices: Choices,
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
    settings = choices.settings(image, Access(namespace, context, kubeconfig).cluster())
    print_objects(manifests(settings, with_namespace=with_namespace), output)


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
