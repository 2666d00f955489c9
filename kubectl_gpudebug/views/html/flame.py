"""The stalled time as the boxes of a flame graph: causes on top, and below each the calls that it was spent in."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kubectl_gpudebug.analysis.catalog.user_code import users_frames
from kubectl_gpudebug.analysis.model.stacks import Stack, StallCause, place_of
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.text import units

ROW_HEIGHT = 20
_LEAST_PCT = 0.5

_Label = tuple[str, str]  # the text, and the kind that chooses the colour


class Box(NamedTuple):
    x_pct: float
    width_pct: float
    y: int
    text: str
    kind: str
    tip: str


@dataclass
class _Node:
    time: float = 0.0
    below: dict[_Label, "_Node"] = field(default_factory=dict)


def flame_graph(summary: Summary) -> list[Box]:
    root = _Node()
    for process in summary.steady.processes:
        stall_pct = (process.pace and (process.pace.time.host_stall_pct or process.pace.least_stall_pct)) or 0
        for stalls in process.stall_causes:
            for path, share in _paths(stalls):
                node, time = root, stall_pct * stalls.share_pct * share
                root.time += time
                for label in path:
                    node = node.below.setdefault(label, _Node())
                    node.time += time
    return list(_boxes(root, root.time, 0.0, 0)) if root.time else []


def _paths(stalls: StallCause) -> Iterator[tuple[list[_Label], float]]:
    """A wait for another thread, or for workers, is drawn as what they were doing."""
    top: list[_Label] = [(stalls.cause or "unknown", "stall")]
    stacks: list[tuple[Stack, int]] = list(stalls.stacks)
    if awaited := stalls.awaited:
        top.append((f'thread "{awaited.thread}"' if awaited.thread else "workers", "stall"))
        stacks = stacks if stalls.cause == "gil" else [(site.stack, site.samples) for site in awaited.sites]
    whole = sum(weight for _, weight in stacks)
    for stack, weight in stacks:
        frames = [(place_of(frame), "calls" if frame in users_frames(stack) else "host") for frame in reversed(stack)]
        yield top + frames, weight / whole


def _boxes(parent: _Node, whole: float, x_pct: float, y: int) -> Iterator[Box]:
    for (text, kind), node in sorted(parent.below.items(), key=lambda item: -item[1].time):
        if (width_pct := 100 * node.time / whole) >= _LEAST_PCT:
            tip = f"{text}: {units.percent(width_pct)} of the stalled time"
            yield Box(round(x_pct, 2), round(width_pct, 2), y, text, kind, tip)
            yield from _boxes(node, whole, x_pct, y + ROW_HEIGHT)
        x_pct += width_pct
