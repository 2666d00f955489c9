"""`top --once`: tables as kubectl prints them, whole and without colour."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len

from kubectl_gpudebug.analysis.fleet.snapshot import Fleet
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views.top import cells
from kubectl_gpudebug.views.top.fields import NODES, PENDING, PODS, figures_of
from kubectl_gpudebug.views.top.table import Table

_GAP = "   "


@dataclass(frozen=True)
class Look:
    """What the flags ask of the tables."""

    by_node: bool = False
    namespaces: bool = False
    wide: bool = False
    headers: bool = True
    sort: str = ""


def tables_text(fleet: Fleet, look: Look) -> str:
    """Without headers there is one table, since nothing would tell the rows of two apart."""
    tables: list[Table[Any]] = [NODES] if look.by_node else [PODS, PENDING] if look.headers else [PODS]
    return "\n".join("".join(_lines(table, rows, look)) for table in tables if (rows := table.rows(fleet)))


def legend(fleet: Fleet, look: Look) -> str:
    """Explains the marks that the tables hold."""
    figures = [figure for row in (fleet.nodes if look.by_node else fleet.pods) for figure in figures_of(row)]
    used = {
        cells.SHARED: any(figure.shared for figure in figures),
        cells.STALE: any(cells.is_stale(figure, 0) for figure in figures),
        cells.ESTIMATE: not look.by_node and any(pod.activity.estimated for pod in fleet.pods),
    }
    return ", ".join(f"{mark} {meaning}" for mark, meaning in cells.MARKS.items() if used[mark])


def _lines(table: Table[Any], rows: Sequence[Any], look: Look) -> Iterator[str]:
    """The columns that are known only sometimes are always there with -o wide, so that scripts can count on them."""
    fields = table.shown(rows, namespaces=look.namespaces)
    if look.wide:
        fields = [field for field in table.fields if look.namespaces or field.key != "namespace"]
    rows = table.sorted(rows, look.sort)
    columns = [
        [field.column.title] * look.headers + [printable(field.cell(row, 0).text) for row in rows]
        for field in fields
        if look.wide or not field.wide
    ]
    for line in zip(*map(_padded, columns), strict=True):
        yield _GAP.join(line).rstrip() + "\n"


def _padded(texts: Sequence[str]) -> list[str]:
    widths = [len(text) if text.isascii() else cell_len(text) for text in texts]
    widest = max(widths)
    return [text + " " * (widest - width) for text, width in zip(texts, widths, strict=True)]
