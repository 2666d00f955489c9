"""The columns of the three tables. When a screen is narrow, the highest `optional` goes first."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import astuple

from kubectl_gpudebug.analysis.fleet.snapshot import Activity, Figure, Figures, GpuNode, GpuPod, PendingPod
from kubectl_gpudebug.text import units
from kubectl_gpudebug.views.grid import Cell, Column
from kubectl_gpudebug.views.top import cells
from kubectl_gpudebug.views.top.table import Field, Table

_SEVERITIES = {"critical": 0, "warning": 2}


def figures_of(row: GpuPod | GpuNode) -> list[Figure]:
    parts = astuple(row.figures) + (astuple(row.activity) if isinstance(row, GpuPod) else ())
    return [part for part in parts if isinstance(part, Figure)]


def _sources(row: GpuPod | GpuNode) -> Cell:
    """A total names only the source of its oldest part."""
    parts = [figure for gpu in row.gpus for figure in astuple(gpu.figures) if figure]
    return cells.sources(figures_of(row) + parts)


def _value(figure: Figure | None) -> float | None:
    return figure.value if figure else None


def _text(key: str, text: Callable[[Any], str], optional: int = 0, stretch: int = 0, **options: bool) -> Field[Any]:
    column = Column(key.upper(), left=True, optional=optional, stretch=stretch)
    return Field(key, column, lambda row, _: cells.name(text(row)), lambda row: text(row) or None, **options)


def _reading(
    key: str, cell: Callable[[Figures, float], Cell], figure: Callable[[Figures], Figure | None], optional: int = 0
) -> Field[Any]:
    column = Column(key.upper(), optional=optional, least=11 if key == "memory" else 5)
    return Field(key, column, lambda row, since_s: cell(row.figures, since_s), lambda row: _value(figure(row.figures)))


def _rate(
    key: str, column: Column, figure: Callable[[Activity], Figure | None], words: Callable[[float], str]
) -> Field[GpuPod]:
    return Field(
        key,
        column,
        lambda pod, since_s: cells.rate(pod, figure(pod.activity), words, since_s),
        lambda pod: _value(figure(pod.activity)),
        where_known=True,
    )


def _count(key: str, number: Callable[[GpuNode], int | None], optional: int = 0, style: str = "") -> Field[GpuNode]:
    return Field(key, Column(key.upper(), optional=optional), lambda node, _: cells.count(number(node), style), number)


def _urgency(pod: GpuPod) -> tuple[int, str] | None:
    if pod.status not in ("", "Running"):
        return 1, pod.status
    return (_SEVERITIES.get(pod.findings[0].severity, 3), pod.findings[0].id) if pod.findings else None


def _units_held(pod: GpuPod | PendingPod) -> int:
    asked = sum(allocation.count or 1 for allocation in pod.allocations)
    return asked or (len(pod.gpus) if isinstance(pod, GpuPod) else 0)


_NAMESPACE = _text("namespace", lambda pod: pod.namespace)
_READINGS = (
    _reading("util", cells.utilization, lambda figures: figures.utilization_pct),
    _reading("memory", cells.memory, lambda figures: figures.memory_used_bytes, optional=1),
    _reading("power", cells.power, lambda figures: figures.power_w, optional=4),
    _reading("temp", cells.temperature, lambda figures: figures.temperature_c, optional=5),
)
_PROVENANCE: tuple[Field[Any], ...] = (
    Field(
        "source",
        Column("SOURCE", left=True, optional=11),
        lambda row, _: _sources(row),
        lambda row: _sources(row).text,
    ),
    Field(
        "age",
        Column("AGE", optional=11),
        lambda row, since_s: cells.age(figures_of(row), since_s),
        lambda row: cells.oldest_s(figures_of(row)),
    ),
)
_MODEL: Field[Any] = Field(
    "model",
    Column("MODEL", left=True, optional=12),
    lambda row, _: cells.model(row.model),
    lambda row: row.model or None,
    wide=True,
)

PODS: Table[GpuPod] = Table(
    "pods",
    lambda fleet: fleet.pods,
    lambda pod: (pod.namespace, pod.name),
    (
        _NAMESPACE,
        _text("pod", lambda pod: pod.name, stretch=16),
        _text("status", lambda pod: pod.status, optional=13, wide=True),
        _text("node", lambda pod: pod.node, optional=7),
        Field("gpu", Column("GPU", optional=3), lambda pod, _: cells.held(pod), _units_held),
        _MODEL,
        *_READINGS,
        _rate("launches", Column("LAUNCHES/S", optional=6), lambda calls: calls.launches_per_s, units.rate),
        _rate("htod", Column("HTOD", optional=9, least=10), lambda calls: calls.htod_bytes_per_s, units.throughput),
        _rate("dtoh", Column("DTOH", optional=10, least=10), lambda calls: calls.dtoh_bytes_per_s, units.throughput),
        Field(
            "errors",
            Column("ERRORS", optional=8),
            cells.errors,
            lambda pod: _value(pod.activity.errors),
            where_known=True,
        ),
        Field("finding", Column("FINDING", left=True), lambda pod, _: cells.finding(pod), _urgency, where_known=True),
        *_PROVENANCE,
    ),
)
NODES: Table[GpuNode] = Table(
    "nodes",
    lambda fleet: fleet.nodes,
    lambda node: node.name,
    (
        _text("node", lambda node: node.name, stretch=16),
        _text("status", lambda node: node.status, optional=3, where_known=True),
        _MODEL,
        _count("gpus", lambda node: node.capacity),
        _count("allocated", lambda node: node.allocated),
        _count("free", lambda node: node.free, style="green"),
        _count("idle", lambda node: node.idle, style="yellow"),
        _count("pods", lambda node: node.pods, optional=6),
        *_READINGS,
        *_PROVENANCE,
    ),
)
PENDING: Table[PendingPod] = Table(
    "pending",
    lambda fleet: fleet.pending,
    lambda pod: (pod.namespace, pod.name),
    (
        _NAMESPACE,
        Field("pod", Column("PENDING", left=True, stretch=16), lambda pod, _: Cell(pod.name), lambda pod: pod.name),
        _text("node", lambda pod: pod.node, optional=2, wide=True, where_known=True),
        Field("gpu", Column("GPU"), lambda pod, _: Cell(cells.allocated(pod.allocations) or "0"), _units_held),
        Field(
            "waiting",
            Column("WAITING"),
            lambda pod, since_s: cells.name("" if pod.waiting_s is None else cells.period(pod.waiting_s + since_s)),
            lambda pod: pod.waiting_s,
        ),
        Field("reason", Column("REASON", left=True), lambda pod, _: Cell(pod.reason, "yellow"), lambda pod: pod.reason),
        _text("message", lambda pod: pod.message[:1000], stretch=12, where_known=True),
    ),
)
