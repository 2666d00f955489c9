"""The panels below the GPUs. Each is a heading and as many rows as it is given room for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from rich.text import Text

from kubectl_gpudebug.analysis.aggregate.single_calls import Call
from kubectl_gpudebug.analysis.model.summary import ProcessSummary
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views import tables, wording
from kubectl_gpudebug.views.grid import Cell, Column, Grid, lay_out
from kubectl_gpudebug.views.live import rows
from kubectl_gpudebug.views.live.drawing import BAR, CHOSEN, fitted, heading
from kubectl_gpudebug.views.live.feed import Snapshot
from kubectl_gpudebug.views.live.rows import Choices, PanelName
from kubectl_gpudebug.views.noise import notable_blind_spots, real_errors
from kubectl_gpudebug.views.page import labelled

_Row = TypeVar("_Row")


class Panel(NamedTuple):
    length: int  # its rows, apart from the heading
    draw: Callable[[int, int], list[Text]]  # from the rows that there is room for, and the position


def panel(name: PanelName, snapshot: Snapshot, choices: Choices, width: int) -> Panel:
    summary = snapshot.summary
    nothing = "none match the filter" if choices.filter else "none seen"
    if summary.calls is None and name != "processes":
        nothing = wording.NO_PROBES if summary.tracer.attach_method else "waiting for the agent"

    def table(found: Sequence[_Row], grid: Callable[[Sequence[_Row]], Grid]) -> Panel:
        return _table(found, grid, width, cursor=name == "kernels") if found else _note(name, nothing, width)

    match name:
        case "calls":
            return table(rows.calls(snapshot, choices), tables.calls_grid)
        case "kernels":
            launches = sum(kernel.count for kernel in summary.kernels or ())
            return table(rows.kernels(snapshot, choices), lambda shown: tables.kernels_grid(shown, launches))
        case "copies":
            return table(rows.copies(snapshot, choices), tables.copies_grid)
        case "errors" if summary.errors is None and summary.calls is not None:
            return _note(name, wording.NO_RETURN_PROBES, width)
        case "errors" if not real_errors(summary.errors) and (checked := wording.checked_share(summary)):
            return _note(name, f"none {checked}", width)
        case "errors":
            return table(rows.errors(snapshot, choices), tables.errors_grid)
        case "processes":
            return table(rows.processes(snapshot, choices), lambda shown: tables.processes_grid(shown, summary.gpus))
        case "blind spots":
            return _blind_spots(notable_blind_spots(summary.blind_spots), width)
        case _:
            return _trace(snapshot, choices, width) or _note(name, nothing, width)


def _note(name: PanelName, text: str, width: int) -> Panel:
    return Panel(0, lambda _room, _position: [heading(name.upper(), Text(text, "dim"), width)])


def _table(found: Sequence[_Row], grid: Callable[[Sequence[_Row]], Grid], width: int, cursor: bool) -> Panel:
    def draw(room: int, position: int) -> list[Text]:
        position = min(position, len(found) - 1)
        first = max(0, position - room + 1 if cursor else min(position, len(found) - room))
        shown = found[first : first + room]
        columns, cells = grid(shown)
        if len(shown) < len(found):
            part = f"{first + 1}-{first + len(shown)}" if first else str(len(shown))
            columns = (columns[0]._replace(title=f"{columns[0].title} {part} of {len(found):,}"), *columns[1:])
        top, *lines = lay_out(Grid(columns, cells), width)
        if cursor and lines:
            lines[position - first] = fitted(lines[position - first], width, CHOSEN)
        return [fitted(top, width, BAR), *lines]

    return Panel(len(found), draw)


def _blind_spots(texts: Sequence[str], width: int) -> Panel:
    if not texts:
        return _note("blind spots", "none reported", width)
    lines = [line for text in texts for line in labelled("- ", text, width)]

    def draw(room: int, position: int) -> list[Text]:
        title = f"BLIND SPOTS ({len(texts)})"
        if not room:
            return [heading(title, Text(printable(texts[0])), width)]
        first = max(0, min(position, len(lines) - room))
        return [heading(title, Text("more on key 7" if len(lines) > room else "", "dim"), width), *lines[first:][:room]]

    return Panel(len(lines), draw)


def _trace(snapshot: Snapshot, choices: Choices, width: int) -> Panel | None:
    batch = snapshot.last_calls
    # Only a filter needs every call decoded.
    matching = [call for call in snapshot.decode(batch) if _matches(call, choices)] if choices.filter else None
    length = len(batch if matching is None else matching)

    def draw(room: int, position: int) -> list[Text]:
        wanted = min(length, room + position)
        calls = snapshot.decode(batch.last(wanted)) if matching is None else matching[length - wanted :]
        top, *lines = lay_out(_trace_grid(calls[:room], snapshot.summary.processes, width), width)
        return [fitted(top, width, BAR), *lines]

    return Panel(length, draw) if length else None


def _matches(call: Call, choices: Choices) -> bool:
    return choices.matches(call.api, call.kernel or "", call.direction or "", call.error or "", str(call.pid))


def _trace_grid(calls: Sequence[Call], processes: Sequence[ProcessSummary], width: int) -> Grid:
    names = {(each.pid, thread.tid): thread.name for each in processes if each.pace for thread in each.pace.threads}
    decimals = 6 if width >= 100 else 3
    columns = (
        Column("TRACE", left=True, least=7),
        Column("PID", optional=0 if processes[1:] else 5),
        Column("THREAD", left=True, optional=4),
        Column("CALL", left=True, least=20),
        Column("WHAT", left=True, stretch=46),
        Column("GRID, BLOCK", left=True, optional=2, least=22),
        Column("STREAM", optional=3),
        Column("HOST TIME"),
    )
    cells = [
        (
            Cell(f"{call.at_s:.{decimals}f}", "dim"),
            Cell(units.NA if call.pid is None else str(call.pid), "dim"),
            Cell(wording.thread_name(call.tid, names.get((call.pid, call.tid))), "dim"),
            Cell(call.api, tables.OPERATION_STYLES.get(call.operation, "")),
            Cell(f"{wording.call_failure(call)} {wording.call_subject(call)}".strip(), "red" if call.code else ""),
            Cell(wording.launch_shape(call), "dim"),
            Cell(call.stream, "dim"),
            Cell(units.duration(call.duration_ns)),
        )
        for call in calls
    ]
    return Grid(columns, cells)
