"""The summary as text: the answer, then the tables."""

from collections.abc import Iterator, Sequence
from typing import TextIO, TypeVar

from rich.console import Console
from rich.text import Text

from kubectl_gpudebug.analysis import units
from kubectl_gpudebug.analysis.kernel_names import kernel_label
from kubectl_gpudebug.analysis.summary import Summary
from kubectl_gpudebug.views import tables, wording
from kubectl_gpudebug.views.findings import labelled, verdict_lines
from kubectl_gpudebug.views.grid import Grid, lay_out

_WIDTH = 120
_TOP_KERNELS = 15
_TOP_PROCESSES = 16
_TOP_ERRORS = 3

_Row = TypeVar("_Row")


def print_report(summary: Summary, out: TextIO, brief: bool = False) -> None:
    console = Console(file=out)
    width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    sections = [verdict_lines(summary, width), list(_overview(summary, width))]
    if not brief:
        sections += _tables(summary, width)
    sections.append(_blind_spots(summary, width))
    lines = [line for section in sections if section for line in (Text(), *section)][1:]
    for line in lines:
        line.rstrip()
    console.print(Text("\n").join(lines), soft_wrap=True)
    out.flush()


def _overview(summary: Summary, width: int) -> Iterator[Text]:
    def line(label: str, text: str, style: str = "") -> list[Text]:
        return labelled(f"  {label:9}", text, width, style=style)

    node = f" on {summary.target.node}" if summary.target.node else ""
    title = f"Traced {wording.target_name(summary.target)}{node} for {summary.duration_s:,.1f} s"
    yield from labelled("", title, width, style="bold")
    if summary.end and summary.end.reason in wording.EARLY_ENDS:
        yield from line("Ended", wording.EARLY_ENDS[summary.end.reason], "yellow")
        for detail in summary.end.detail.splitlines():
            yield from line("", detail)
    yield from line("Calls", ", ".join(wording.activity(summary)).removeprefix("calls "))
    if summary.kernels and (top := summary.kernels[0]).count:
        share = units.percent(100 * top.count / sum(kernel.count for kernel in summary.kernels))
        yield from line("Kernels", f"{share} of launches are {kernel_label(top.name, top.named)}")
    for gpu in summary.gpus:
        readings = [
            f"utilisation {units.percent(gpu.utilization_pct)}",
            f"memory {units.memory(gpu.memory_used_bytes, gpu.memory_total_bytes)}",
            *(f"slowed by {reason}" for reason in wording.slowdowns(gpu.throttle_reasons)),
            *wording.xids(gpu),
        ]
        text = f"{gpu.name or gpu.uuid}: {', '.join(readings)}"
        yield from line(f"GPU {wording.gpu_number(gpu, summary.gpus)}", text, "red" if gpu.xids else "")
    if not summary.gpus:
        yield from line("GPU", "n/a: no readings from NVML")
    if summary.errors:
        errors = [f"{error.count:,} {error.name} from {error.api}" for error in summary.errors[:_TOP_ERRORS]]
        if rest := sum(error.count for error in summary.errors[_TOP_ERRORS:]):
            errors.append(f"{rest:,} more")
        yield from line("Errors", ", ".join(errors), "red")
    elif summary.calls is not None:
        yield from line("Errors", wording.NO_RETURN_PROBES if summary.errors is None else "none seen")
    yield from line("Tracer", ", ".join(wording.tracer_state(summary.tracer)))
    if summary.calls and (summary.tracer.coverage_pct or 0) < 100:
        yield from line("", "Counts are as observed; rates are over the time that was traced.")


def _tables(summary: Summary, width: int) -> Iterator[list[Text]]:
    def table(grid: Grid, left_out: int = 0) -> list[Text]:
        lines = lay_out(grid, width, fill=False) if grid.rows else []
        return [*lines, Text(f"and {left_out:,} more, which -o json lists", "dim")] if left_out > 0 else lines

    kernels = summary.kernels or ()
    launches = sum(kernel.count for kernel in kernels)
    yield table(tables.calls_grid(_together(summary.calls)))
    yield table(tables.kernels_grid(_together(kernels[:_TOP_KERNELS]), launches), len(kernels) - _TOP_KERNELS)
    yield table(tables.copies_grid(_together(summary.copies)))
    yield table(tables.errors_grid(_together(summary.errors)))
    yield table(tables.gpus_grid(summary.gpus))
    processes = summary.processes
    yield table(tables.processes_grid(processes[:_TOP_PROCESSES], summary.gpus), len(processes) - _TOP_PROCESSES)


def _blind_spots(summary: Summary, width: int) -> list[Text]:
    lines = [line for text in summary.blind_spots for line in labelled("  - ", text, width)]
    return [Text("BLIND SPOTS", "bold cyan"), *lines] if lines else []


def _together(rows: Sequence[_Row] | None) -> tables.Owned[_Row]:
    return [("", row) for row in rows or ()]
