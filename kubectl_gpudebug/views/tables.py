"""The columns of each table, for the report and the live view alike."""

from collections.abc import Sequence
from typing import TypeVar

from kubectl_gpudebug.analysis.model.queries import operation_rate
from kubectl_gpudebug.analysis.model.summary import (
    CallSummary,
    CopySummary,
    ErrorSummary,
    GpuSummary,
    KernelSummary,
    ProcessSummary,
)
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.kernel_names import kernel_label
from kubectl_gpudebug.views import wording
from kubectl_gpudebug.views.grid import Cell, Column, Grid

_Row = TypeVar("_Row")
Owned = Sequence[tuple[str, _Row]]
"""Rows, each with the process that it belongs to, or with "" where all processes are counted together."""

OPERATION_STYLES = {"launch": "green", "graph": "green", "copy": "blue", "sync": "yellow", "collective": "magenta"}

_PROCESS = Column("PROCESS", left=True)
_SHARE_CELLS = 10


def together(rows: Sequence[_Row] | None) -> Owned[_Row]:
    return [("", row) for row in rows or ()]


def calls_grid(rows: Owned[CallSummary]) -> Grid:
    columns = (
        Column("CALLS", left=True, stretch=19),
        _PROCESS,
        Column("PER S", least=6),
        Column("COUNT", least=7),
        Column("EST. COUNT", optional=4),
        Column("CAPTURED", optional=5),
        Column("FAILED", optional=2),
        Column("HOST p50", optional=1),
        Column("HOST p99"),
        Column("HOST TOTAL", optional=3),
    )
    cells = [
        (
            Cell(call.api, OPERATION_STYLES.get(call.operation, "")),
            Cell(owner),
            Cell(units.rate(call.per_s), "bold"),
            Cell(units.count(call.count)),
            _if_any(call.estimated_count, "dim"),
            _if_any(call.captured),
            Cell(f"{units.count(call.errors)}{'+' * call.sampled}" if call.errors else "", "red"),
            Cell(units.duration(call.p50_ns)),
            Cell(units.duration(call.p99_ns)),
            Cell("~" * call.sampled + units.duration(call.total_ns)),
        )
        for owner, call in rows
    ]
    return Grid(columns, cells)


def kernels_grid(rows: Owned[KernelSummary], launches: int) -> Grid:
    columns = (
        Column("KERNELS", left=True, stretch=44),
        _PROCESS,
        Column("PER S", least=6),
        Column("LAUNCHES"),
        Column("EST. COUNT", optional=3),
        Column("CAPTURED", optional=1),
        Column("SHARE", optional=2),
        Column("", left=True, optional=4),
    )
    most = max((kernel.count for _, kernel in rows), default=0)
    cells = [
        (
            Cell(kernel_label(kernel.name, kernel.named), "" if kernel.named else "italic dim"),
            Cell(owner),
            Cell(units.rate(kernel.per_s), "bold"),
            Cell(units.count(kernel.count)),
            _if_any(kernel.estimated_count, "dim"),
            _if_any(kernel.captured),
            Cell(units.percent(100 * kernel.count / launches if launches else None)),
            Cell("━" * round(_SHARE_CELLS * kernel.count / most) if most else "", "green"),
        )
        for owner, kernel in rows
    ]
    return Grid(columns, cells)


def copies_grid(rows: Owned[CopySummary]) -> Grid:
    columns = (
        Column("COPIES", left=True, least=6),
        _PROCESS,
        Column("INFERRED", left=True, stretch=24),
        Column("PER S", optional=2, least=6),
        Column("BYTES/S", least=10),
        Column("COUNT", optional=3),
        Column("BYTES", optional=1),
        Column("EST. BYTES", optional=5),
        Column("FAILED", optional=4),
    )
    cells = [
        (
            Cell(copy.direction, "blue"),
            Cell(owner),
            Cell(_inferred(copy), "dim"),
            Cell(units.rate(copy.per_s)),
            Cell(units.throughput(copy.bytes_per_s), "bold"),
            Cell(units.count(copy.count)),
            Cell(units.size(copy.bytes)),
            Cell(units.size(copy.estimated_bytes) if copy.estimated_bytes else "", "dim"),
            Cell(units.size(copy.failed_bytes) if copy.failed_bytes else "", "red"),
        )
        for owner, copy in rows
    ]
    return Grid(columns, cells)


def errors_grid(rows: Owned[ErrorSummary]) -> Grid:
    columns = (
        Column("ERRORS", left=True, stretch=30),
        _PROCESS,
        Column("FROM", left=True, optional=1),
        Column("CODE", optional=2),
        Column("COUNT"),
        Column("EST. COUNT", optional=3),
    )
    cells = [
        (
            Cell(error.name, "red"),
            Cell(owner),
            Cell(error.api),
            Cell(str(error.code)),
            Cell(units.count(error.count)),
            _if_any(error.estimated_count, "dim"),
        )
        for owner, error in rows
    ]
    return Grid(columns, cells)


def processes_grid(processes: Sequence[ProcessSummary], gpus: Sequence[GpuSummary]) -> Grid:
    columns = (
        Column("PROCESSES", left=True, stretch=24),
        Column("PID"),
        Column("RANK"),
        Column("GPU", optional=1),
        Column("GPU MEMORY", optional=2),
        Column("LAUNCHES/S"),
        Column("STATE", left=True),
    )
    numbers = {gpu.uuid: str(wording.gpu_number(gpu, gpus)) for gpu in gpus}
    cells = [
        (
            Cell((process.command or units.NA)[:500]),
            Cell(units.NA if process.pid is None else str(process.pid)),
            Cell("" if process.rank is None else str(process.rank)),
            Cell(",".join(numbers[uuid] for uuid in process.gpu_uuids) if process.gpu_uuids else units.NA),
            Cell(units.size(process.gpu_memory_used_bytes)),
            Cell(units.rate(None if process.calls is None else operation_rate(process.calls, "launch")), "bold"),
            Cell("exited" if process.exited else "", "dim"),
        )
        for process in processes
    ]
    return Grid(columns, cells)


def gpus_grid(gpus: Sequence[GpuSummary]) -> Grid:
    columns = (
        Column("GPUS", left=True, stretch=20),
        Column("MEAN UTIL"),
        Column("MEMORY"),
        Column("MEAN POWER", optional=1),
        Column("TEMP", optional=2),
        Column("SM CLOCK", optional=3),
        Column("PCIE IN", optional=4),
        Column("PCIE OUT", optional=5),
    )
    cells = [
        (
            Cell(f"{wording.gpu_number(gpu, gpus)} {gpu.name or gpu.uuid}"),
            Cell(units.percent(gpu.utilization_pct), "bold"),
            Cell(units.memory(gpu.memory_used_bytes, gpu.memory_total_bytes)),
            Cell(units.reading(gpu.power_w, " W")),
            Cell(units.reading(gpu.temperature_c, "°C")),
            Cell(units.reading(gpu.sm_clock_mhz, " MHz")),
            Cell(units.throughput(gpu.pcie_rx_bytes_per_s)),
            Cell(units.throughput(gpu.pcie_tx_bytes_per_s)),
        )
        for gpu in gpus
    ]
    return Grid(columns, cells)


def _if_any(count: int | None, style: str = "") -> Cell:
    return Cell(units.count(count) if count else "", style)


def _inferred(copy: CopySummary) -> str:
    memory = {
        "likely pageable": copy.inferred_pageable_bytes,
        "pinned": copy.inferred_pinned_bytes,
        "managed": copy.inferred_managed_bytes,
    }
    notes = [f"{units.percent(100 * size / copy.bytes)} {kind}" for kind, size in memory.items() if size]
    if copy.inferred_direction_count:
        notes.append("direction")
    return ", ".join(notes)
