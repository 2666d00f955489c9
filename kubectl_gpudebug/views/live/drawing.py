"""Gauges, sparklines and the joining of lines."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.text import Text

BAR = "on #212a36"
CHOSEN = "on #263850"
_TRACK = "#303a48"
_LEVELS = " ▁▂▃▄▅▆▇█"


def gauge(value: float | None, full: float | None, width: int, style: str) -> Text:
    if value is None or not full:
        return Text("·" * width, _TRACK)
    filled = round(width * _share(value, full))
    return Text.assemble(("━" * filled, style), ("━" * (width - filled), _TRACK))


def sparkline(values: Sequence[float | None], full: float | None, width: int, style: str, rows: int = 1) -> list[Text]:
    """The newest value is on the right. Zero is the lowest mark, and an unknown value has none."""
    if width <= 0:
        return [Text() for _ in range(rows)]
    values = values[-width:]
    top = full or max((value or 0 for value in values), default=0) or 1
    eighths = [0 if value is None else max(1, round(_share(value, top) * rows * 8)) for value in values]
    before = width - len(values)
    return [
        Text.assemble(
            ((" " if row else "·") * before, _TRACK),
            ("".join(_LEVELS[min(8, max(0, height - row * 8))] for height in eighths), style),
        )
        for row in reversed(range(rows))
    ]


def fitted(line: Text, width: int, background: str | None = None) -> Text:
    line = line.copy()
    line.truncate(max(1, width), overflow="ellipsis", pad=True)
    if background:
        line.stylize_before(background)
    return line


def spread(left: Text, right: Text, width: int) -> Text:
    """One at each end of the line. When room is short, the left gives way."""
    return Text.assemble(fitted(left, width - right.cell_len - 1), " ", right)


def side_by_side(blocks: Sequence[Sequence[Text]], widths: Sequence[int], gap: int) -> list[Text]:
    return [
        Text(" " * gap).join(fitted(line, width) for line, width in zip(lines, widths, strict=True))
        for lines in zip_longest(*blocks, fillvalue=Text())
    ]


def heading(title: str, rest: Text, width: int) -> Text:
    return fitted(Text.assemble((title, "bold cyan"), "  ", rest), width, BAR)


def key_hints(keys: Sequence[tuple[str, str]], width: int) -> Text:
    """As many as fit."""
    line = Text()
    for key, meaning in keys:
        hint = Text.assemble((key, "bold cyan"), f" {meaning}  ")
        if line.cell_len + hint.cell_len - 2 <= width:
            line += hint
    line.rstrip()
    return line


def _share(value: float, full: float) -> float:
    return min(1.0, max(0.0, value / full))
