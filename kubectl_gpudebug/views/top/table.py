"""What a table of `top` is: columns that know how to show a row, and how to sort by it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from kubectl_gpudebug.analysis.fleet.snapshot import Fleet
from kubectl_gpudebug.views.grid import Cell, Column

Row = TypeVar("Row")


@dataclass(frozen=True)
class Field(Generic[Row]):
    key: str  # as --sort-by names it
    column: Column
    cell: Callable[[Row, float], Cell]  # given the snapshot's age in seconds
    value: Callable[[Row], Any]  # None if it is unknown
    wide: bool = False  # printed only with -o wide
    where_known: bool = False  # left out when no row has a value


@dataclass(frozen=True)
class Table(Generic[Row]):
    name: str
    rows: Callable[[Fleet], Sequence[Row]]
    identity: Callable[[Row], Hashable]
    fields: tuple[Field[Row], ...]

    def field(self, key: str) -> Field[Row] | None:
        return next((field for field in self.fields if field.key == key), None)

    def shown(self, rows: Sequence[Row], *, namespaces: bool) -> list[Field[Row]]:
        return [
            field
            for field in self.fields
            if (namespaces or field.key != "namespace")
            and (not field.where_known or any(field.value(row) is not None for row in rows))
        ]

    def sorted(self, rows: Sequence[Row], key: str = "", *, reverse: bool = False) -> list[Row]:
        """Names go from A, and figures from the largest. Unknown values are always last."""
        ordered = sorted(rows, key=self.identity)  # type: ignore[arg-type]
        if (field := self.field(key)) is None:
            return ordered[::-1] if reverse else ordered
        valued = [(field.value(row), row) for row in ordered]
        known = [pair for pair in valued if pair[0] is not None]
        known.sort(key=lambda pair: pair[0], reverse=reverse == field.column.left)
        return [row for _, row in known] + [row for value, row in valued if value is None]

    def matching(self, rows: Sequence[Row], text: str) -> Sequence[Row]:
        """Each word of `text` is in one of a row's text columns. COLUMN=VALUE must be the whole of that one."""
        searched = [field for field in self.fields if field.column.left]
        for word in text.lower().split():
            key, _, value = word.partition("=")
            if value and (named := self.field(key)):
                rows = [row for row in rows if named.cell(row, 0).text.lower() == value]
            else:
                rows = [row for row in rows if any(word in field.cell(row, 0).text.lower() for field in searched)]
        return rows
