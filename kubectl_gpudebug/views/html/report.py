"""Fills the page's template. Every value is made printable and escaped on its way in."""

import base64
import hashlib
import io
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import NamedTuple

import jinja2
from markupsafe import Markup
from rich.text import Text

from kubectl_gpudebug import __version__
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.model.timeline import Span
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views import gpu_time, tables, wording
from kubectl_gpudebug.views.explanation import print_explanation
from kubectl_gpudebug.views.grid import Cell, Column, Grid
from kubectl_gpudebug.views.html import charts, flame
from kubectl_gpudebug.views.noise import notable_blind_spots, real_errors, stalls_matter

_MAX_ROWS = 100
_MAX_TEXT = 4096


class _Share(NamedTuple):
    name: str
    kind: str
    start_pct: float
    pct: float


class _Table(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    left_out: int
    full_names: Sequence[str] = ()  # behind the first cell of each row


def html_report(summary: Summary, spans: Sequence[Span]) -> str:
    here = files(__package__)
    style = (here / "report.css").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, finalize=_harmless, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    of_ranks = summary.time.measured and len(summary.processes) > 1  # whose gaps, added up, lie nowhere in time
    explanation = io.StringIO()
    print_explanation(summary, explanation)
    return environment.from_string((here / "report.html").read_text("utf-8")).render(
        style=Markup(style),
        style_hash=Markup(base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()),
        version=__version__,
        summary=summary,
        name=wording.target_name(summary.target),
        facts=[(label, text) for label, text in _facts(summary) if text],
        early_end=wording.EARLY_ENDS.get(summary.end.reason) if summary.end else None,
        basis=wording.time_basis(summary.time),
        shares=_shares(summary),
        charts=[chart for chart in charts.charts(spans, summary.gpus) if not (of_ranks and chart.kind == "stall")],
        flame=flame.flame_graph(summary) if stalls_matter(summary) else (),
        row_height=flame.ROW_HEIGHT,
        blind_spots=notable_blind_spots(summary.blind_spots),
        ticks=charts.ticks(spans),
        view_box=f"0 0 {charts.WIDTH} {charts.HEIGHT}",
        tables=[table for table in _tables(summary) if table.rows],
        explanation=Text.from_ansi(explanation.getvalue()).plain.splitlines(),  # FORCE_COLOR colours even this
        tracer=", ".join(wording.tracer_state(summary.tracer)),
        percent=units.percent,
    )


def _harmless(value: object) -> object:
    return value if isinstance(value, Markup) else printable(str(value))


def _facts(summary: Summary) -> Iterator[tuple[str, str | None]]:
    target = summary.target
    started_s = (summary.started_unix_ns or 0) // 10**9
    when = f" from {datetime.fromtimestamp(started_s, UTC):%Y-%m-%d %H:%M:%S} UTC" if started_s > 0 else ""
    yield "Traced", wording.seconds(summary.duration_s) + when
    yield "Estimate", wording.estimated_calls(summary)
    yield "GPU", ", ".join(dict.fromkeys(gpu.name or gpu.uuid for gpu in summary.gpus))
    yield from (("Node", target.node), ("Container", target.container), ("Image", target.image))


def _shares(summary: Summary) -> list[_Share]:
    time = summary.time
    busy, stall, between = time.gpu_busy_pct, time.host_stall_pct, time.between_calls_pct
    if busy is None or stall is None or between is None:
        return []
    nccl = time.nccl_only_pct or 0
    return [
        _Share("Compute" if nccl else "GPU busy", "busy", 0, busy - nccl),
        *([_Share("Only NCCL", "memory", busy - nccl, nccl)] if nccl else []),
        _Share("Host stalls", "stall", busy, stall),
        _Share("Between calls", "between", busy + stall, between),
    ]


def _tables(summary: Summary) -> Iterator[_Table]:
    kernels = summary.kernels or ()
    launches = sum(kernel.count for kernel in kernels)
    names = [kernel.name[:_MAX_TEXT] for kernel in kernels[:_MAX_ROWS]]
    if summary.time.measured:
        yield from map(_table, (gpu_time.ranks_grid(summary), gpu_time.classes_grid(summary)))
        yield _table(gpu_time.kernels_grid(summary, kernels))._replace(full_names=names)
    yield _table(tables.calls_grid(tables.together(summary.calls)))
    if not summary.time.measured:
        yield _table(tables.kernels_grid(tables.together(kernels), launches))._replace(full_names=names)
    yield _table(tables.copies_grid(tables.together(summary.copies)))
    if summary.time.measured:
        return
    yield _table(tables.errors_grid(tables.together(real_errors(summary.errors))))
    yield _table(tables.gpus_grid(summary.gpus))
    yield _table(tables.processes_grid(summary.processes, summary.gpus))


def _table(grid: Grid) -> _Table:
    rows = grid.rows[:_MAX_ROWS]
    used = [at for at, column in enumerate(grid.columns) if column.title and any(row[at].text for row in rows)]
    return _Table(
        [grid.columns[at] for at in used], [[row[at] for at in used] for row in rows], len(grid.rows) - len(rows)
    )
