"""`top --once`: the rows on stdout, and what is missing from them on stderr."""

import dataclasses
import sys

from kubectl_gpudebug.analysis.fleet.snapshot import Fleet, GpuPod, PendingPod
from kubectl_gpudebug.cluster.top.scope import Scope
from kubectl_gpudebug.commands.progress import say
from kubectl_gpudebug.text import units
from kubectl_gpudebug.views.top.document import document_text
from kubectl_gpudebug.views.top.plain import Look, legend, tables_text


def print_fleet(fleet: Fleet, scope: Scope, look: Look, *, as_json: bool) -> None:
    if as_json:
        _write(document_text(fleet, look.sort))
    elif scope.pod and look.headers and (fleet.pods or fleet.pending):
        _print_pods([*fleet.pods, *fleet.pending])
    else:
        _print_tables(fleet, scope, look)
    for note in fleet.notes:
        say("note: " + f"{note.cause}\n{note.next_step}".strip().replace("\n", "\n  "))


def _print_pods(pods: list[GpuPod | PendingPod]) -> None:
    from kubectl_gpudebug.views.page import print_page
    from kubectl_gpudebug.views.top.detail import pod_sections

    print_page(lambda width: (section for pod in pods for section in pod_sections(pod, width)), sys.stdout)


def _print_tables(fleet: Fleet, scope: Scope, look: Look) -> None:
    if look.by_node and not fleet.nodes:
        say("No GPU nodes found.")
    elif not (look.by_node or fleet.pods or fleet.pending):
        say("No GPU pods found" + (f" in {scope.namespace} namespace." if scope.namespace else "."))
        # An exporter that is not told about Kubernetes names no pod, and its GPUs are still worth seeing.
        if look.headers and any(note.id == "no-cluster" for note in fleet.notes):
            look = dataclasses.replace(look, by_node=True)
    _write(tables_text(fleet, look))
    if look.headers and (marks := legend(fleet, look)):
        say(marks)
    if fleet.pending and not (look.headers or look.by_node):
        say(f"Not listed with --no-headers: {units.counted(len(fleet.pending), 'Pending pod')}")


def _write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()
