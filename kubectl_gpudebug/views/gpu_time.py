"""The tables that only a profile can fill: GPU time by class and by kernel, and each rank's split."""

from collections.abc import Sequence

from kubectl_gpudebug.analysis.catalog.kernel_classes import class_of
from kubectl_gpudebug.analysis.model.queries import subject_of
from kubectl_gpudebug.analysis.model.summary import KernelSummary, Summary
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.kernel_names import kernel_label
from kubectl_gpudebug.views.grid import Cell, Column, Grid

_BAR_CELLS = 20


def classes_grid(summary: Summary) -> Grid:
    columns = (
        Column("KERNEL CLASSES", left=True),
        Column("GPU TIME"),
        Column("SHARE"),
        Column("", left=True, optional=1),
    )
    rows = [
        (
            Cell(f"  {row.name}"),
            Cell(units.duration(row.gpu_ns), "bold"),
            Cell(units.percent(row.share_pct or 0.01)),  # none is empty
            Cell("━" * round(_BAR_CELLS * row.share_pct / 100), "green"),
        )
        for row in summary.kernel_classes or ()
    ]
    return Grid(columns, rows)


def kernels_grid(summary: Summary, kernels: Sequence[KernelSummary]) -> Grid:
    columns = (
        Column("KERNELS", left=True, stretch=36),
        Column("CLASS", left=True, optional=2),
        Column("GPU TIME"),
        Column("SHARE"),
        Column("RUNS", optional=1),
        Column("EACH", optional=3),
    )
    whole_ns = sum(row.gpu_ns for row in summary.kernel_classes or ()) or 1
    rows = [
        (
            Cell(f"  {kernel_label(kernel.name, kernel.named)}"),
            Cell(class_of(kernel.name), "dim"),
            Cell(units.duration(kernel.gpu_ns), "bold"),
            Cell(units.percent(100 * (kernel.gpu_ns or 0) / whole_ns)),
            Cell(units.count(kernel.count)),
            Cell(units.duration((kernel.gpu_ns or 0) / max(1, kernel.count))),
        )
        for kernel in kernels
    ]
    return Grid(columns, rows)


def ranks_grid(summary: Summary) -> Grid:
    """Those that wait least come first, since they are the ones that are waited for."""
    columns = (
        Column("RANKS", left=True),
        Column("FILE", left=True, stretch=12, optional=1),
        *map(Column, ("COMPUTE", "ONLY NCCL", "HOST STALLS", "BETWEEN CALLS")),
    )
    timed = [(process, process.pace.time) for process in summary.processes if process.pace and summary.processes[1:]]
    rows = []
    for process, time in sorted(timed, key=lambda pair: pair[1].nccl_only_pct or 0):
        compute_pct = max(0, (time.gpu_busy_pct or 0) - (time.nccl_only_pct or 0))
        shares = (compute_pct, time.nccl_only_pct, time.host_stall_pct, time.between_calls_pct)
        names = Cell(f"  {subject_of(process).label}"), Cell(process.command or "", "dim")
        rows.append((*names, *(Cell(units.percent(share)) for share in shares)))
    return Grid(columns, rows)
