"""The rows to show, given what the user has chosen: totals for the whole trace, with the rates of the moment."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

from msgspec.structs import replace

from kubectl_gpudebug.analysis.model.summary import (
    CallSummary,
    CopySummary,
    ErrorSummary,
    KernelSummary,
    ProcessSummary,
    Summary,
    Tables,
)
from kubectl_gpudebug.text.kernel_names import kernel_label
from kubectl_gpudebug.views import wording
from kubectl_gpudebug.views.live.feed import Snapshot
from kubectl_gpudebug.views.noise import real_errors
from kubectl_gpudebug.views.tables import Owned

Sort = Literal["count", "rate", "time", "name"]
SORTS: tuple[Sort, ...] = get_args(Sort)
PanelName = Literal["gpus", "calls", "kernels", "copies", "errors", "processes", "blind spots", "trace", "findings"]
PANELS: tuple[PanelName, ...] = get_args(PanelName)

_Row = TypeVar("_Row", CallSummary, KernelSummary, CopySummary, ErrorSummary)


@dataclass
class Choices:
    sort: Sort = "count"
    filter: str = ""
    by_process: bool = False
    zoom: PanelName | None = None
    position: int = 0  # the chosen kernel, or how far another enlarged panel has been scrolled

    def matches(self, *texts: str) -> bool:
        wanted = self.filter.casefold()
        return not wanted or any(wanted in text.casefold() for text in texts)


def calls(snapshot: Snapshot, choices: Choices) -> Owned[CallSummary]:
    rows = []
    for owner, whole, recent in _scopes(snapshot, choices):
        rates = {call.api: call.per_s for call in recent.calls or ()}
        rows += [(owner, replace(call, per_s=rates.get(call.api, _unseen(recent)))) for call in whole.calls or ()]
    return _arrange(rows, choices, lambda call: call.api)


def kernels(snapshot: Snapshot, choices: Choices) -> Owned[KernelSummary]:
    rows = []
    for owner, whole, recent in _scopes(snapshot, choices):
        rates = {kernel.name: kernel.per_s for kernel in recent.kernels or ()}
        rows += [(owner, replace(row, per_s=rates.get(row.name, _unseen(recent)))) for row in whole.kernels or ()]
    return _arrange(rows, choices, lambda kernel: kernel.name)


def copies(snapshot: Snapshot, choices: Choices) -> Owned[CopySummary]:
    rows = []
    for owner, whole, recent in _scopes(snapshot, choices):
        rates = {copy.direction: (copy.per_s, copy.bytes_per_s) for copy in recent.copies or ()}
        for copy in whole.copies or ():
            per_s, bytes_per_s = rates.get(copy.direction, (_unseen(recent), _unseen(recent)))
            rows.append((owner, replace(copy, per_s=per_s, bytes_per_s=bytes_per_s)))
    return _arrange(rows, choices, lambda copy: copy.direction)


def errors(snapshot: Snapshot, choices: Choices) -> Owned[ErrorSummary]:
    rows = [(owner, error) for owner, whole, _ in _scopes(snapshot, choices) for error in real_errors(whole.errors)]
    return _arrange(rows, choices, lambda error: f"{error.name} {error.api}")


def processes(snapshot: Snapshot, choices: Choices) -> Sequence[ProcessSummary]:
    rows = [
        replace(process, calls=_recent_of(process, snapshot).calls)
        for process in snapshot.summary.processes
        if choices.matches(process.command or "", wording.process_name(process))
    ]
    return sorted(rows, key=lambda process: process.exited)


def _scopes(snapshot: Snapshot, choices: Choices) -> Iterator[tuple[str, Summary | ProcessSummary, Tables]]:
    if not choices.by_process:
        yield "", snapshot.summary, snapshot.recent.tables
        return
    for process in snapshot.summary.processes:
        yield wording.process_name(process), process, _recent_of(process, snapshot)


def _recent_of(process: ProcessSummary, snapshot: Snapshot) -> Tables:
    return snapshot.recent.by_process.get(process.id, Tables(calls=()) if process.exited else Tables())


def _unseen(recent: Tables) -> float | None:
    """The rate of what the last intervals do not mention."""
    return None if recent.calls is None else 0.0


def _arrange(rows: list[tuple[str, _Row]], choices: Choices, name: Callable[[_Row], str]) -> Owned[_Row]:
    def weight(row: _Row) -> float:
        if choices.sort == "rate" and not isinstance(row, ErrorSummary):
            return (row.bytes_per_s if isinstance(row, CopySummary) else row.per_s) or 0
        if choices.sort == "time" and isinstance(row, CallSummary):
            return row.total_ns or 0
        return row.bytes if isinstance(row, CopySummary) else row.count

    def shown_name(row: _Row) -> str:
        return (kernel_label(row.name, row.named) if isinstance(row, KernelSummary) else name(row)).casefold()

    kept = [(owner, row) for owner, row in rows if choices.matches(name(row), owner)]
    if choices.sort == "name":
        return sorted(kept, key=lambda owned: shown_name(owned[1]))
    return sorted(kept, key=lambda owned: -weight(owned[1]))
