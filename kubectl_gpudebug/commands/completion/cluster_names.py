"""The names that only the kubeconfig or the cluster knows, for the cluster that the line chooses."""

import os
from collections.abc import Callable
from pathlib import Path

from kubectl_gpudebug.cluster.attach import name_lists
from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, context_names, load_context
from kubectl_gpudebug.commands.completion.background_lookup import unattended
from kubectl_gpudebug.commands.completion.line import Line

_PATIENCE_S = 2.0


def cluster_names(line: Line, wanted: str) -> list[str]:
    """`wanted` is a flag, or TARGET."""
    lookup = _namespaces if wanted.endswith("-namespace") else _LOOKUPS.get(wanted)
    return unattended(lambda: lookup(line), _PATIENCE_S) if lookup else []


def _flags(line: Line) -> ClusterFlags:
    kubeconfig = line.value("--kubeconfig")
    return ClusterFlags(
        line.value("--namespace"),
        line.value("--context"),
        Path(os.path.expandvars(kubeconfig)).expanduser() if kubeconfig else None,  # not every shell has done so
        line.value("--as"),
        tuple(line.flags.get("--as-group", ())),
    )


def _api(line: Line) -> Api:
    return Api(load_context(_flags(line)))


def _namespaces(line: Line) -> list[str]:
    earlier = line.typed[: line.typed.rfind(",") + 1]
    return [earlier + name for name in name_lists.namespaces(_api(line))]


_LOOKUPS: dict[str, Callable[[Line], list[str]]] = {
    "TARGET": lambda line: name_lists.targets(_api(line), line.typed),
    "--container": lambda line: name_lists.containers(_api(line), line.arguments[0]) if line.arguments else [],
    "--context": lambda line: context_names(_flags(line)),
}
