"""Draws the live view. Only the rows on the screen are made into cells."""

from collections.abc import Hashable, Sequence
from typing import Any

from rich.text import Text

from kubectl_gpudebug.analysis.fleet.snapshot import GpuNode, GpuPod, PendingPod
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views.grid import Cell, Column, Grid, lay_out
from kubectl_gpudebug.views.live.drawing import BAR, CHOSEN, fitted, key_hints, sparkline, spread
from kubectl_gpudebug.views.page import labelled
from kubectl_gpudebug.views.top import cells, detail
from kubectl_gpudebug.views.top.fields import NODES, PENDING, PODS, figures_of
from kubectl_gpudebug.views.top.state import SPARK_MARKS, TABLES, State
from kubectl_gpudebug.views.top.table import Field

_SELECTION_LINES = 3
_NOTE_LINES = 2
_PENDING_LINES = 3
_WIDEST_NAME = 63


def draw(state: State, width: int, height: int) -> list[Text]:
    notes = _notes(state, width)
    room = max(2, height - 2 - len(notes))
    body = _one_pod(state, width, room) if state.detailed else _listing(state, width, room)
    lines = [_header(state, width), *[*body, *[Text()] * room][:room], *notes]
    return [*lines[: height - 1], _footer(state, width)]


def _header(state: State, width: int) -> Text:
    title = Text.assemble((" gpu-debug top ", "bold black on cyan"), " ", (printable(state.title), "bold"))
    tabs = Text()
    for number, table in enumerate(() if state.one_pod else TABLES, 1):
        rows = len(table.rows(state.fleet))
        style = "bold reverse" if table is state.table else "yellow" if table is PENDING and rows else ""
        tabs += Text.assemble((f" {number}", "dim"), (f" {table.name} {rows:,} ", style))
    if width >= 120:
        for use in state.fleet.sources:
            title.append(f"  {use.source} {use.answered}/{use.asked}", "dim" if use.answered == use.asked else "yellow")
    return spread(title, tabs, width)


def _footer(state: State, width: int) -> Text:
    keys = [("q", "quit"), ("?", "help")]
    if state.table is not PENDING:
        keys.append(("enter", "pods" if state.table is NODES else "attach"))
    if (state.detailed and not state.one_pod) or state.filter:
        keys.append(("esc", "back"))
    if not state.detailed:
        matches = printable(f'"{state.filter[:20]}" {len(state.rows):,}') if state.filter else "filter"
        keys += [("/", matches), ("s", f"sort:{state.sort or 'name'}"), ("r", "reverse")]
        keys += [] if state.table is NODES else [("d", "details")]
    return key_hints(keys, width)


def _notes(state: State, width: int) -> list[Text]:
    notes = [(state.failure, "bold red")] if state.failure else []
    notes += [(f"{note.cause}. {note.next_step}", "yellow") for note in state.fleet.notes]
    if not notes:
        return []
    lines = [Text(f"! {printable(' '.join(text.split()))}", style) for text, style in notes[:_NOTE_LINES]]
    hint = Text.assemble(("n", "bold cyan"), f" notes ({len(notes)})")
    return [*(fitted(line, width) for line in lines[:-1]), spread(lines[-1], hint, width)]


def _one_pod(state: State, width: int, room: int) -> list[Text]:
    if (pod := state.pod) is None:
        return [Text(), Text("The pod has gone.", "yellow")]
    sections = list(detail.pod_sections(pod, width, state.since_s))
    marks = list(state.history.get(state.table.identity(pod), ()))
    if any(mark is not None for mark in marks):
        chart = sparkline(marks, 100, min(width, SPARK_MARKS), "green", rows=3)
        sections.insert(1, [Text.assemble(("UTIL", "bold cyan"), ("  the last two minutes", "dim")), *chart])
    lines = [line for section in sections for line in (Text(), *section)]
    state.first_row = min(state.first_row, max(0, len(lines) - room))
    return lines[state.first_row :]


def _listing(state: State, width: int, room: int) -> list[Text]:
    below = _selection(state, width) if room >= 10 else []
    pending = _pending(state, width) if state.table is PODS and room >= 14 else []
    shown = max(1, room - 1 - len(below) - len(pending))
    last_first = max(0, len(state.rows) - shown)
    state.first_row = min(max(state.first_row, state.position - shown + 1), state.position, last_first)
    rows = state.rows[state.first_row : state.first_row + shown]
    if rows:
        heading, *lines = lay_out(_grid(state, rows, width), width, fill=False)
        chosen = state.position - state.first_row
        lines[chosen] = fitted(lines[chosen], width, CHOSEN)
        lines.insert(0, fitted(heading, width, BAR))
    else:
        kind = "Pending GPU pods" if state.table is PENDING else f"GPU {state.table.name}"
        lines = [Text(), Text(f"No {kind}" + (" match the filter." if state.filter else " found."), "dim")]
    return [*[*lines, *pending, *[Text()] * room][: room - len(below)], *below]


def _grid(state: State, rows: Sequence[Any], width: int) -> Grid:
    columns, by_column, since_s = [], [], state.since_s
    for field in state.fields:
        columns.append(_column(state, field, width))
        shown = [field.cell(row, since_s) for row in rows]
        by_column.append([cell._replace(text=_host(cell.text)) for cell in shown] if field.key == "node" else shown)
        if field.key == "util":
            marks = min(max(6, width // 13), 30)
            columns.append(Column("", left=True, least=marks, optional=2))
            by_column.append([_spark(state, state.table.identity(row), marks) for row in rows])
    return Grid(columns, list(zip(*by_column, strict=True)))


def _column(state: State, field: Field[Any], width: int) -> Column:
    column = field.column
    if field.key in ("namespace", "pod", "node"):
        # Measured over all rows, so that the columns stay put while the table scrolls.
        names = {field.value(row) or "" for row in state.rows}
        longest = min(max(map(len, map(_host, names) if field.key == "node" else names)), _WIDEST_NAME)
        share = width // (5 if column.stretch else 7)
        column = column._replace(least=longest, stretch=max(8, share) if column.stretch or longest > share else 0)
    if field.key == state.sort:
        column = column._replace(title=column.title + ("▲" if column.left != state.reverse else "▼"), optional=0)
    return column


def _host(node: str) -> str:
    """Without the domain, which all nodes share. The lines under the table have the whole name."""
    host = node.partition(".")[0]
    return node if host.isdigit() else host


def _spark(state: State, identity: Hashable, marks: int) -> Cell:
    (line,) = sparkline(list(state.history.get(identity, ())), 100, marks, "")
    return Cell(line.plain.replace("·", " "), "green")


def _pending(state: State, width: int) -> list[Text]:
    pods = PENDING.sorted(PENDING.matching(state.fleet.pending, state.filter))
    lines = [
        Text.assemble(("Pending  ", "yellow"), printable(f"{pod.namespace}/{pod.name}  {_why(pod)}"[:500]))
        for pod in pods[:_PENDING_LINES]
    ]
    if len(pods) > _PENDING_LINES:
        lines[-1] = Text(f"and {len(pods) - _PENDING_LINES + 1:,} more Pending, on key 3", "yellow")
    return [fitted(line, width) for line in (Text(), *lines)] if lines else []


def _why(pod: PendingPod) -> str:
    return f"{pod.reason}: {pod.message}" if pod.message else pod.reason


def _selection(state: State, width: int) -> list[Text]:
    """What a narrow table has no room for."""
    row: GpuPod | GpuNode | PendingPod | None = state.row
    if row is None:
        return []
    name = row.name if isinstance(row, GpuNode) else f"{row.namespace}/{row.name}" + (row.node and f" on {row.node}")
    title = Text(printable(name), "bold")
    if isinstance(row, PendingPod):
        lines = labelled("", _why(row)[:1000], width)
    else:
        title.append(printable(f"  {row.model}"), "not bold")
        lines = [Text(printable(" · ".join(_readings(row, state.since_s)))), _origins(row, state.since_s)]
    place = Text(f"{state.position + 1:,}/{len(state.rows):,}", "dim")
    lines = [fitted(spread(title, place, width), width, BAR), *(fitted(line, width) for line in lines), Text()]
    return lines[:_SELECTION_LINES]


def _readings(row: GpuPod | GpuNode, since_s: float) -> list[str]:
    known = [cell(row.figures, since_s) for cell in (cells.power, cells.temperature)]
    parts = [cell.text for cell in known if cell != cells.UNKNOWN]
    if isinstance(row, GpuPod):
        return parts + detail.calls_in_words(row, since_s)
    return parts + (["free GPUs are known only with -A and no -l"] if row.free is None and row.status else [])


def _origins(row: GpuPod | GpuNode, since_s: float) -> Text:
    figures = figures_of(row)
    stale = any(cells.is_stale(figure, since_s) for figure in figures)
    phrases = [f"{cells.SHARED} shared device"] if any(figure.shared for figure in figures) else []
    phrases += detail.provenance(row, since_s) or ["no source has figures for it"]
    return Text(" · ".join(phrases), "yellow" if stale else "dim")
