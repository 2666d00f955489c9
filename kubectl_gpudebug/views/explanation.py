"""`explain` as text: the verdict and its fixes, then what they rest on."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from rich.text import Text

from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.model.time_split import ProcessPace
from kubectl_gpudebug.text import units
from kubectl_gpudebug.views import gpu_time, overview, wording
from kubectl_gpudebug.views.findings import verdict_lines
from kubectl_gpudebug.views.grid import Cell, Column, Grid, lay_out
from kubectl_gpudebug.views.page import Section, entry, print_page, titled
from kubectl_gpudebug.views.surroundings import counter_lines, history_lines, host_lines

_TOP_THREADS = 4
_TOP_SITES = 3
_TOP_KERNELS = 8
_TOP_RANKS = 16
_LEAST_SITE_PCT = 10
_LEAST_PROFILED_SAMPLES = 30


def print_explanation(summary: Summary, out: TextIO | None = None) -> None:
    print_page(lambda width: _sections(summary, width), out or sys.stdout)


def _sections(summary: Summary, width: int) -> Iterator[Section]:
    yield list(overview.subject_lines(summary, width))
    yield verdict_lines(summary, width)
    if not summary.end or summary.end.reason != "not-traced":
        yield titled("TIME", _time(summary, width), wording.time_basis(summary.time))
        yield from _gpu_time(summary, width) if summary.time.measured else ()
        yield _threads(summary, width)
        yield titled("PYTHON", _python(summary, width))
        yield titled("HOST", host_lines(summary.host, width))
        yield titled("GPU", _gpu(summary, width))
    yield titled("DCGM", counter_lines(summary.dcgm, width), "the exporter's last sample; GPUs by the node's numbers")
    yield titled("HISTORY", history_lines(summary.history, width))
    yield overview.blind_spot_lines(summary, width)


def _gpu_time(summary: Summary, width: int) -> Iterator[Section]:
    kernels = summary.kernels or ()
    yield _table(gpu_time.ranks_grid(summary), _TOP_RANKS, width)
    yield _table(gpu_time.classes_grid(summary), _TOP_KERNELS, width)
    yield _table(gpu_time.kernels_grid(summary, kernels), _TOP_KERNELS, width)


def _table(grid: Grid, most: int, width: int) -> list[Text]:
    lines = lay_out(Grid(grid.columns, grid.rows[:most]), width, fill=False) if grid.rows else []
    return [*lines, Text(f"  {wording.left_out(len(grid.rows) - most)}", "dim")] if grid.rows[most:] else lines


def _time(summary: Summary, width: int) -> Iterator[Text]:
    least_busy = " (the least busy GPU)" if sum(gpu.time.gpu_busy_pct is not None for gpu in summary.gpus) > 1 else ""
    if least_busy and summary.time.measured:
        least_busy = " (the least busy rank)" if summary.processes[1:] else " (busy when any of its GPUs is)"
    split = wording.time_split(summary.time)
    yield from entry("Split", split + least_busy if split else "n/a: it needs traced calls and utilisation", width)
    if summary.warm_up and summary.warm_up.time_after:
        yield from entry("Warm", wording.time_split(summary.warm_up.time_after) + ", after warm-up", width)
    paces = [process.pace for process in summary.steady.processes if process.pace]
    pace = min(paces, key=lambda pace: (not pace.main_feeder, pace.time.gpu_busy_pct or 0), default=None)
    if pace and (rhythm := ", ".join(_rhythm(pace))):
        yield from entry("Pace", rhythm, width)


def _rhythm(pace: ProcessPace) -> Iterator[str]:
    if pace.steps_per_s is not None:
        yield f"{units.rate(pace.steps_per_s)} steps/s"
    if pace.stalls_per_s and pace.typical_stall_ns and (not pace.time.measured or (pace.time.host_stall_pct or 0) >= 1):
        yield f"{units.rate(pace.stalls_per_s)} stalls/s of about {units.duration(pace.typical_stall_ns)}"


def _threads(summary: Summary, width: int) -> list[Text]:
    threads = [(process, thread) for process in summary.processes if process.pace for thread in process.pace.threads]
    threads.sort(key=lambda owned: -owned[1].calls_per_s)
    columns = (
        Column("THREADS", left=True),
        Column("PROCESS", left=True),
        Column("CALLS/S", optional=1),
        *map(Column, ("LAUNCH", "COPY", "SYNC", "ALLOC", "OUTSIDE CUDA")),
    )
    rows = [
        (
            Cell(f"  {thread.tid}"),
            Cell(wording.process_name(process)),
            Cell(units.rate(thread.calls_per_s)),
            *(Cell(units.percent(share)) for share in (thread.launch_pct, thread.copy_pct, thread.sync_pct)),
            *(Cell(units.percent(share)) for share in (thread.memory_pct, thread.outside_pct)),
        )
        for process, thread in threads
    ]
    return _table(Grid(columns, rows), _TOP_THREADS, width)


def _python(summary: Summary, width: int) -> Iterator[Text]:
    sampled = [process.python for process in summary.steady.processes if process.python]
    kinds = {"Stalls": [each.stalls for each in sampled], "Syncs": [each.syncs for each in sampled]}
    if summary.time.measured:  # of hundreds of samples, a few always fall into a stall
        kinds = {
            label: [sites for sites in each if sum(site.samples for site in sites) >= _LEAST_PROFILED_SAMPLES]
            for label, each in kinds.items()
        }
    elif not any(map(any, kinds.values())):
        kinds = {"Lately": [each.lately for each in sampled]}
    for label, by_process in kinds.items():
        # Ranks run the same code, so a line is told once, with its mean share.
        with_sites = [sites for sites in by_process if sites]
        shares: dict[str, float] = {}
        for site in (site for sites in with_sites for site in sites):
            shares[site.place] = shares.get(site.place, 0) + site.share_pct / len(with_sites)
        for at, place in enumerate(sorted(shares, key=lambda place: -shares[place])[:_TOP_SITES]):
            if not at or shares[place] >= _LEAST_SITE_PCT:
                yield from entry("" if at else label, f"{place}, {units.percent(shares[place])} of samples", width)


def _gpu(summary: Summary, width: int) -> Iterator[Text]:
    if summary.time.measured:
        models = Counter(gpu.name or "a GPU that the file does not name" for gpu in summary.gpus)
        yield from entry(
            "Model", ", ".join(f"{count} x {name}" if count > 1 else name for name, count in models.items()), width
        )
        if len(summary.gpus) > len(summary.processes):
            shares = (f"GPU {gpu.index} {units.percent(gpu.time.gpu_busy_pct)}" for gpu in summary.gpus)
            yield from entry("Busy", ", ".join(shares), width)
        yield from overview.call_lines(summary, width)
        return
    yield from overview.gpu_lines(summary, width)
    yield from overview.call_lines(summary, width)
    yield from overview.error_lines(summary, width)
    yield from overview.tracer_lines(summary, width)
