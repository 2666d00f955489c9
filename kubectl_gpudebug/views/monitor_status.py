"""`monitor status`, as text and as JSON."""

import json
from collections.abc import Iterator
from typing import TextIO

import msgspec
from rich.text import Text

from kubectl_gpudebug.monitor.installed import Monitor, Survey
from kubectl_gpudebug.text.units import listed
from kubectl_gpudebug.views.grid import Cell, Column, Grid, lay_out
from kubectl_gpudebug.views.page import Section, entry, labelled, print_page

SCHEMA = "gpu-debug/monitor-status/v1"
NO_NODE = "no node matches the monitor's node selector, so it runs nowhere until such a node joins"

_NAMED_AT_MOST = 5
_COLUMNS = (*(Column(title, left=True) for title in ("NODE", "POD", "STATUS")), Column("RESTARTS"))


def print_json(found: Survey, out: TextIO) -> None:
    print(json.dumps({"schema": SCHEMA, **msgspec.to_builtins(found)}, indent=2), file=out, flush=True)


def print_text(found: Survey, out: TextIO) -> None:
    def sections(width: int) -> Iterator[Section]:
        for monitor in found.monitors:
            yield from _sections(monitor, width)
        if missed := missed_nodes(found):
            yield labelled("warning: ", missed, width, "yellow")

    print_page(sections, out)


def missed_nodes(found: Survey) -> str:
    nodes = found.unmonitored_gpu_nodes
    if not nodes or any(monitor.problem for monitor in found.monitors):  # refused pods are not a matter of labels
        return ""
    return (
        f"GPU nodes without a monitor: {listed(nodes, _NAMED_AT_MOST)}. If that is for want of a known "
        "label, install with a --node-selector that matches them, or label them nvidia.com/gpu.present=true."
    )


def _sections(monitor: Monitor, width: int) -> Iterator[Section]:
    if monitor.desired == 0:
        state = NO_NODE
    else:
        state = f"ready on {monitor.ready} of {monitor.desired or 'its'} nodes, up to date on {monitor.up_to_date}"
    yield [
        *labelled("Monitor    ", state, width, "bold cyan", "green" if monitor.healthy else "yellow"),
        *labelled("Namespace  ", monitor.namespace, width),
        *labelled("Image      ", monitor.image, width),
    ]
    rows = [
        [
            Cell(pod.node or "n/a"),
            Cell(pod.name),
            Cell(pod.state, "" if pod.ready else "yellow"),
            Cell(str(pod.restarts)),
        ]
        for pod in monitor.pods
    ]
    yield lay_out(Grid(_COLUMNS, rows), width, fill=False) if rows else []
    problems = list(filter(None, (monitor.problem, *(pod.problem for pod in monitor.pods))))
    for problem in problems[:_NAMED_AT_MOST]:
        first, *quoted = problem.cause.split("\n")
        yield [
            *entry("Problem", first, width, "yellow"),
            *(line for text in quoted for line in entry("", text, width)),
            *entry("Fix", problem.next_step, width),
        ]
    if problems[_NAMED_AT_MOST:]:
        yield [Text(f"-o json lists {len(problems) - _NAMED_AT_MOST} more problems.", "dim")]
