"""`top`: the cluster's GPU pods, live or once."""

from enum import StrEnum, auto
from typing import Annotated

import typer

from kubectl_gpudebug.commands import options
from kubectl_gpudebug.commands.option_groups import Access, Route, with_groups


class Format(StrEnum):
    text = auto()
    wide = auto()
    json = auto()


def _columns() -> list[str]:
    from kubectl_gpudebug.views.top.fields import NODES, PODS

    return list(dict.fromkeys(field.key for table in (PODS, NODES) for field in table.fields))


AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Show the pods of every namespace.")]
Selector = Annotated[str, typer.Option("--selector", "-l", metavar="SELECTOR", help="Show the pods with these labels.")]
Once = Annotated[bool, typer.Option("--once", help="Print the table and exit. The default off a terminal.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="wide has every column; json is one document.")]
ByNode = Annotated[bool, typer.Option("--by-node", help="Show nodes, with allocated and idle GPUs. Without -n, all.")]
SortBy = Annotated[
    str,
    typer.Option(
        "--sort-by",
        metavar="COLUMN",
        autocompletion=_columns,
        help="Sort by util, memory, power, errors, finding, node or another column.",
    ),
]
NoHeaders = Annotated[bool, typer.Option("--no-headers", help="Print the rows of the main table alone, once.")]
Dcgm = Annotated[
    str | None, typer.Option("--dcgm", metavar="FILE|URL", help="Read this dcgm-exporter scrape. Needs no cluster.")
]
Inject = Annotated[
    bool, typer.Option("--inject", help="Read TARGET's GPUs through a debug container, which loads no probes.")
]


@with_groups
def top(
    target: options.Target = None,
    *,
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
    once: Once = False,
    output: Output = Format.text,
    by_node: ByNode = False,
    sort_by: SortBy = "",
    no_headers: NoHeaders = False,
    dcgm: Dcgm = None,
    inject: Inject = False,
    container: options.Container = None,
    image: options.Image = None,
    force: options.Force = False,
    trust_nvml: options.TrustNvml = False,
    route: Route,
    access: Access,
    debug: options.Debug = False,
) -> None:
    """Show the GPU pods and what their GPUs are doing.

    Reads the monitor and dcgm-exporter where they run, and changes nothing unless you say so. With a pod, shows
    its GPUs and processes; with TYPE/NAME, all its pods.

    \b
    Examples:
      kubectl gpu-debug top -A
      kubectl gpu-debug top -A --once --sort-by util
      kubectl gpu-debug top --by-node
      kubectl gpu-debug top trainer-0 -n ml
    """
    from kubectl_gpudebug.commands.display import is_full_screen
    from kubectl_gpudebug.commands.top.fleet import Question, open_fleet
    from kubectl_gpudebug.commands.top.once import print_fleet
    from kubectl_gpudebug.records.control import TraceRequest
    from kubectl_gpudebug.views.top.fields import NODES, PODS
    from kubectl_gpudebug.views.top.plain import Look

    if target is not None and (all_namespaces or selector or by_node):
        raise typer.BadParameter("a TARGET names its own pods, so it takes no -A, -l or --by-node")
    if target is None and (inject or container or force or trust_nvml):
        raise typer.BadParameter("--inject, -c, --force and --trust-nvml need a TARGET")
    keys = [field.key for field in (NODES if by_node else PODS).fields]
    sort = sort_by.lower()
    sort = {"name": "node" if by_node else "pod", "utilization": "util", "temperature": "temp"}.get(sort, sort)
    if sort and sort not in keys:
        raise typer.BadParameter(f"{sort_by!r} is not one of {', '.join(keys)}", param_hint="--sort-by")

    cluster = access.cluster()
    question = Question(cluster, target, selector, all_namespaces or (by_node and not access.namespace), dcgm)
    interactive = is_full_screen(options.OutputFormat.text)
    live = interactive and not (once or no_headers or output is not Format.text)
    with open_fleet(question, live=live) as source:
        if target is not None:
            from kubectl_gpudebug.commands.top.inject import Injection, cover

            request = TraceRequest(nvml_only=True, stacks=False, force=force, trust_nvml=trust_nvml)
            cover(source, Injection(container, image, route, request), wanted=inject, may_ask=interactive)
        look = Look(by_node, source.scope.namespace is None, output is Format.wide, not no_headers, sort)
        if live:
            from kubectl_gpudebug.commands.top.live import show_live

            show_live(source, look, cluster, container, image, route)
        else:
            print_fleet(source.read(), source.scope, look, as_json=output is Format.json)
