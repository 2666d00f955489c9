"""Tables as lines of a given width.

Rich's `Table` squeezes figures when it is short of room, and measures every cell several times. These tables are
redrawn twice a second, and give up whole columns instead.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from kubectl_gpudebug.text.safe import printable

_GAP = "  "


class Column(NamedTuple):
    title: str
    left: bool = False
    stretch: int = 0  # if not 0, the column takes the spare room, and this is the least that it should have
    optional: int = 0  # when room is short, the column with the highest number goes first; 0 stays
    least: int = 0  # keeps a column in place as its figures come and go


class Cell(NamedTuple):
    text: str
    style: str = ""


class Grid(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]


def lay_out(grid: Grid, width: int, *, fill: bool = True) -> list[Text]:
    """The heading and a line for each row. Every cell is made printable here. Columns with nothing in are left out."""
    rows = [[Cell(printable(cell.text), cell.style) for cell in row] for row in grid.rows]
    widths = _widths(grid.columns, rows, width, fill)
    heading = [Cell(column.title, "dim" if index else "bold cyan") for index, column in enumerate(grid.columns)]
    lines = []
    for row in (heading, *rows):
        line = Text()
        for index, room in widths.items():
            text = elide(row[index].text, room)
            padding = " " * (room - cell_len(text))
            line.append(_GAP if line else "")
            line.append(text + padding if grid.columns[index].left else padding + text, row[index].style or None)
        line.truncate(width, overflow="ellipsis")
        lines.append(line)
    return lines


def elide(text: str, width: int) -> str:
    """Cut from the middle: kernels and errors of one family differ at the end."""
    if cell_len(text) <= width:
        return text
    if width < 2:
        return "…"[:width]
    bracket = text.rfind("<")
    tail = min(len(text) - bracket, width * 2 // 3) if bracket > 0 else width // 2
    start = bracket if bracket > 0 else len(text) - tail
    end = text[start : start + tail]
    if start + tail < len(text):
        end = end[:-2] + "…>"
    return set_cell_size(set_cell_size(text, max(0, width - cell_len(end) - 1)) + "…" + end, width)


def _widths(columns: Sequence[Column], rows: Sequence[Sequence[Cell]], width: int, fill: bool) -> dict[int, int]:
    natural = {
        index: max(column.least, cell_len(column.title), *(cell_len(row[index].text) for row in rows))
        for index, column in enumerate(columns)
        if index == 0 or column.stretch or column.least or any(row[index].text for row in rows)
    }
    widths = {index: min(room, columns[index].stretch or room) for index, room in natural.items()}

    def spare() -> int:
        return width - sum(widths.values()) - len(_GAP) * (len(widths) - 1)

    while spare() < 0 and columns[least_wanted := max(widths, key=lambda index: columns[index].optional)].optional:
        del widths[least_wanted]
    for index in widths:
        if columns[index].stretch:
            room = max(8, widths[index] + spare())
            widths[index] = room if fill else min(room, natural[index])
    return widths
