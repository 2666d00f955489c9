"""One pod in full: its GPUs, its processes, and where each figure came from."""

from collections.abc import Iterator

from rich.text import Text

from kubectl_gpudebug.analysis.fleet.snapshot import Activity, Figure, Gpu, GpuNode, GpuPod, PendingPod
from kubectl_gpudebug.text import units
from kubectl_gpudebug.views.grid import Cell, Column, Grid, lay_out
from kubectl_gpudebug.views.page import Section, entry, labelled
from kubectl_gpudebug.views.top import cells

_GPU_COLUMNS = (
    Column("GPU", left=True),
    Column("MODEL", left=True, optional=2),
    *map(Column, ("UTIL", "MEMORY", "POWER", "TEMP")),
    *(Column(title, optional=3) for title in ("SM", "TENSOR", "DRAM")),
    Column("LAST-XID", optional=1),
    Column("UUID", left=True, optional=4),
)
_PROCESS_COLUMNS = (
    Column("PID", left=True),
    Column("CONTAINER", left=True, optional=1),
    Column("GPU", left=True),
    Column("MEMORY"),
    Column("COMMAND", left=True, stretch=20),
)


def pod_sections(pod: GpuPod | PendingPod, width: int, since_s: float = 0) -> Iterator[Section]:
    title = f"{pod.namespace}/{pod.name}" + (f" on {pod.node}" if pod.node else "")
    yield [*labelled("", title, width, style="bold"), *_facts(pod, width, since_s)]
    if isinstance(pod, PendingPod) or not pod.gpus:
        return
    yield lay_out(Grid(_GPU_COLUMNS, [_gpu_row(gpu, since_s) for gpu in pod.gpus]), width, fill=False)
    labels = {gpu.uuid: _gpu_label(gpu) for gpu in pod.gpus}
    rows = [
        (
            Cell(str(process.pid)),
            Cell(process.container),
            cells.name(labels.get(process.gpu_uuid, process.gpu_uuid)),
            cells.reading(process.memory_used_bytes, units.size, since_s),
            cells.name(process.command),
        )
        for process in pod.processes
    ]
    yield lay_out(Grid(_PROCESS_COLUMNS, rows), width, fill=False) if rows else [Text(_no_processes(pod), "dim")]


def provenance(row: GpuPod | GpuNode, since_s: float) -> list[str]:
    """A phrase for each source, with the figures that it gave and their age."""
    readings, calls = row.figures, row.activity if isinstance(row, GpuPod) else Activity()
    named = {
        "util": readings.utilization_pct,
        "memory": readings.memory_used_bytes,
        "power": readings.power_w,
        "temp": readings.temperature_c,
        "calls": calls.launches_per_s or calls.errors,
        "counters": next((gpu.counters.engine_active_pct for gpu in row.gpus), None),
    }
    groups: dict[str, list[str]] = {}
    for name, figure in named.items():
        if figure:
            groups.setdefault(_origin(figure, since_s), []).append(name)
    return [f"{origin}: {', '.join(names)}" for origin, names in groups.items()]


def calls_in_words(pod: GpuPod, since_s: float) -> list[str]:
    calls = pod.activity
    parts = (
        (cells.rate(pod, calls.launches_per_s, units.rate, since_s), "{} launches/s"),
        (cells.rate(pod, calls.htod_bytes_per_s, units.throughput, since_s), "HtoD {}"),
        (cells.rate(pod, calls.dtoh_bytes_per_s, units.throughput, since_s), "DtoH {}"),
        (cells.errors(pod, since_s), "errors {}"),
    )
    return [phrase.format(cell.text) for cell, phrase in parts if cell != cells.UNKNOWN]


def _origin(figure: Figure, since_s: float) -> str:
    age_s = cells.age_s(figure, since_s)
    age = "age unknown" if age_s is None else f"up to {cells.period(max(1, age_s))} old"
    return f"{figure.source}, {age}" + (" (stale)" if cells.is_stale(figure, since_s) else "")


def _facts(pod: GpuPod | PendingPod, width: int, since_s: float) -> Iterator[Text]:
    if isinstance(pod, PendingPod):
        waited = "" if pod.waiting_s is None else f" for {units.period(pod.waiting_s + since_s)}"
        yield from entry("Status", f"Pending{waited}: {pod.reason}", width, "yellow")
        yield from entry("", pod.message[:2000], width) if pod.message else ()
    elif pod.status:
        yield from entry("Status", pod.status, width, "" if pod.status == "Running" else "yellow")
    for at, allocation in enumerate(pod.allocations):
        amount = allocation.resource if allocation.count is None else f"{allocation.count} {allocation.resource}"
        where = f" for {', '.join(allocation.containers)}" if allocation.containers else ""
        claim = " by a DRA claim" if allocation.kind == "claim" else ""
        yield from entry("" if at else "Asks", amount + claim + where, width)
    if isinstance(pod, PendingPod):
        return
    if calls := calls_in_words(pod, since_s):
        yield from entry("Calls", ", ".join(calls), width)
    for at, finding in enumerate(pod.findings):
        style = cells.severity_style(finding.severity)
        yield from entry("" if at else "Findings", f"{finding.id} ({finding.severity})", width, style)
    for at, phrase in enumerate(provenance(pod, since_s) or ["none covers this pod"]):
        yield from entry("" if at else "Source", phrase, width)
    if any(gpu.shared for gpu in pod.gpus):
        yield from entry("Shared", f"a figure marked {cells.SHARED} includes other pods' use of the device", width)


def _gpu_label(gpu: Gpu) -> str:
    number = gpu.uuid[:12] if gpu.index is None else str(gpu.index)
    return f"{number}/{gpu.mig_profile}" if gpu.mig_profile else number


def _gpu_row(gpu: Gpu, since_s: float) -> list[Cell]:
    counters, xid = gpu.counters, gpu.counters.last_xid
    shares = (counters.sm_active_pct, counters.tensor_active_pct, counters.dram_active_pct)
    return [
        Cell(_gpu_label(gpu)),
        cells.model(gpu.name),
        *(cell(gpu.figures, since_s) for cell in (cells.utilization, cells.memory, cells.power, cells.temperature)),
        *(cells.reading(share, units.percent, since_s) if share else Cell("") for share in shares),
        Cell(f"{xid.value:.0f}" if xid and xid.value else "", "red"),
        Cell(gpu.uuid, "dim"),
    ]


def _no_processes(pod: GpuPod) -> str:
    used = pod.figures.memory_used_bytes
    if used and used.source == "dcgm":
        return "Processes: n/a from dcgm-exporter. The monitor and --inject list them."
    return "Processes: none is known to hold a GPU."
