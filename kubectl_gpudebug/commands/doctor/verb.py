"""`doctor`: what would work here and what to fix, or the roles to ask for."""

import sys
from typing import Annotated

import typer

from kubectl_gpudebug.commands import options
from kubectl_gpudebug.commands.option_groups import (
    Access,
    AgentNamespace,
    PullSecrets,
    Route,
    Via,
    ViaChoice,
    checked_namespace,
    with_groups,
)
from kubectl_gpudebug.commands.options import TextOrJson


def _ways() -> list[str]:
    from kubectl_gpudebug.cluster.client.rights import WAYS

    return list(WAYS)


Output = Annotated[TextOrJson, typer.Option("--output", "-o", help="json is one document.")]
Rbac = Annotated[bool, typer.Option("--rbac", help="Print the smallest roles instead. Needs no cluster.")]
Ways = Annotated[
    list[str] | None,
    typer.Option(
        "--for",
        metavar="WAY",
        autocompletion=_ways,
        help="With --rbac: attach, explain, workloads, top, top-all, via-node, monitor or doctor. May be repeated.",
    ),
]
SourceNamespace = Annotated[
    str | None,
    typer.Option("--source-namespace", metavar="NAME", help="With --rbac: where the monitor or dcgm-exporter runs."),
]


@with_groups
def doctor(
    target: options.Target = None,
    *,
    container: options.Container = None,
    image: options.Image = None,
    output: Output = TextOrJson.text,
    via: ViaChoice = Via.pod,
    agent_namespace: AgentNamespace = None,
    pull_secrets: PullSecrets = None,
    rbac: Rbac = False,
    ways: Ways = None,
    source_namespace: SourceNamespace = None,
    access: Access,
    debug: options.Debug = False,
) -> None:
    """Check what would work here, and say what to fix.

    Changes nothing. With a TARGET, checks that pod and its node. Exits with 1 if a check fails.

    \b
    Examples:
      kubectl gpu-debug doctor
      kubectl gpu-debug doctor trainer-0 -n ml
      kubectl gpu-debug doctor --rbac --for explain -n ml | kubectl apply -f -
    """
    if rbac:
        from kubectl_gpudebug.commands.doctor.roles import print_roles

        if target is not None or container:
            raise typer.BadParameter("--rbac prints roles for a namespace, so it takes no TARGET or -c")
        home = checked_namespace(access.namespace, "--namespace")
        agent = checked_namespace(agent_namespace, "--agent-namespace") or home
        sources = checked_namespace(source_namespace, "--source-namespace") or home
        chosen = ways or (["via-node"] if via is Via.node else [])
        print_roles(chosen, {"namespace": home, "agent": agent, "sources": sources}, as_json=output is TextOrJson.json)
        return
    if ways or source_namespace is not None:
        raise typer.BadParameter("--for and --source-namespace need --rbac")
    if container and target is None:
        raise typer.BadParameter("-c needs a TARGET")
    route = Route(via, agent_namespace, pull_secrets)

    from kubectl_gpudebug.commands.doctor.checklist import make_checklist
    from kubectl_gpudebug.views.checklist import print_json, print_text

    checklist = make_checklist(target, container, image, route, access.cluster())
    (print_json if output is TextOrJson.json else print_text)(checklist, sys.stdout)
    if not checklist.ok:
        raise typer.Exit(1)
