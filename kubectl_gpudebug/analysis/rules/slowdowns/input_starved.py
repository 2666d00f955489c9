"""The GPU waits for data from the CPU, the disk or the network."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.breakdown.losses import Feeder, losing_feeders
from kubectl_gpudebug.analysis.catalog.stack_signs import Meaning
from kubectl_gpudebug.analysis.causes.input_source import Source, downloaded_bytes_per_s, shm_is_full, source_of
from kubectl_gpudebug.analysis.causes.serving import decodes, pauses_to_schedule
from kubectl_gpudebug.analysis.causes.stack_meaning import share_pct
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.host import BUSY_CORES, HostSummary, ProcessHost
from kubectl_gpudebug.analysis.model.rule import Kind, Loss, Rule
from kubectl_gpudebug.analysis.model.stacks import is_python
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.text import units

LEAST_STALL_PCT = 10.0
LEAST_STALL_WITHOUT_UPLOAD_PCT = 20.0
LEAST_STALLS = 1.5  # two, allowing for the estimate
LEAST_STALLS_WITHOUT_UPLOAD = 3.5
LEAST_CAUSE_PCT = 50.0  # of the stacks sampled in the stalls


def check(evidence: Evidence) -> Iterator[Finding]:
    starved = losing_feeders(evidence.summary, _cost_pct, LEAST_STALL_PCT)
    yield from (_finding(feeder, evidence.summary) for feeder in starved)
    if not starved:
        yield from map(_only_batch, losing_feeders(evidence.summary, _load_before_pct, LEAST_STALL_WITHOUT_UPLOAD_PCT))


def _load_before_pct(feeder: Feeder) -> float:
    return 100 * feeder.pace.load_before_ns / (feeder.pace.load_before_ns + feeder.pace.traced_s * 1e9)


def _only_batch(feeder: Feeder) -> Finding:
    cost_pct = _load_before_pct(feeder)
    why = (
        f"The DataLoader took {units.duration(feeder.pace.load_before_ns)} for the only batch in the trace. That was "
        "before the first CUDA call, so the time split leaves it out"
    )
    fix = "Profile a few steps, since a first batch is often slow. If all are, raise the loader's num_workers."
    title = f"The GPU waits for input {units.percent(cost_pct)} of the step"
    return feeder.finding(RULE.id, title, [why], fix, cost_pct, "loader")


def _finding(feeder: Feeder, summary: Summary) -> Finding:
    host, own = summary.host or HostSummary(), feeder.process.host or ProcessHost()
    source = source_of(host, own, feeder.stall_pct)
    bound = "at least " * (feeder.pace.time.host_stall_pct is None)
    cause = _cause(feeder)
    # A profile shows every DataLoader, so there an upload alone is no sign of one.
    loads = cause == "loader" or (cause is None and _is_fed(feeder) and not feeder.measured)
    if loads:
        fix = _profiled_loader_fix(feeder) if feeder.measured else _fix(source, host, own)
    else:
        fix = _FIXES.get(cause) or _HOST_FIX + _WHERE * (feeder.measured and not _has_python(feeder))
    finding = feeder.finding(
        RULE.id,
        f"The GPU waits for {'input' if loads else 'the host'} {bound}{units.percent(feeder.stall_pct)} of the time",
        (_stalls(feeder), _source(source, host, own), _shm(host)),
        fix,
        feeder.stall_pct,
        cause,
    )
    return feeder.noting_cpu_waits(finding, host)


def _cause(feeder: Feeder) -> Meaning | None:
    stalls = feeder.process.python.stalls if feeder.process.python else ()
    return next((cause for cause in _CAUSES if share_pct(stalls, cause) >= LEAST_CAUSE_PCT), None)


def _has_python(feeder: Feeder) -> bool:
    return bool(feeder.process.python and any(is_python(site.frame) for site in feeder.process.python.stalls))


def _cost_pct(feeder: Feeder) -> float:
    stalls = (feeder.pace.stalls_per_s or 0) * feeder.pace.traced_s
    # A profile may hold a single step, and what is done only once in it has been set aside as warm-up.
    if not stalls or (stalls < LEAST_STALLS and not feeder.measured) or _serves_requests(feeder):
        return 0.0
    if _cause(feeder) == "loader" if feeder.measured else _is_fed(feeder):
        return feeder.stall_pct
    # Among many short gaps between launches, the longer ones are the same slow host code.
    outweighs = feeder.stall_pct >= max(LEAST_STALL_WITHOUT_UPLOAD_PCT, feeder.launch_pct, feeder.sync_pct)
    if feeder.measured:
        return feeder.stall_pct if outweighs or not pauses_to_schedule(feeder) else 0.0
    return feeder.stall_pct if outweighs and stalls >= LEAST_STALLS_WITHOUT_UPLOAD else 0.0


def _is_fed(feeder: Feeder) -> bool:
    """Totals cannot say that an upload follows each stall, only that there are enough of them."""
    uploads = feeder.copies("HtoD")
    if uploads is None or feeder.pace.from_events:
        return bool(uploads and feeder.pace.upload_after_stall_bytes)
    return (uploads.per_s or 0) >= (feeder.pace.stalls_per_s or 0) / 4


def _serves_requests(feeder: Feeder) -> bool:
    """A decoder pauses briefly to schedule, or at length between answers. Only a loader makes every step wait long."""
    pace = feeder.pace
    long = not pauses_to_schedule(feeder)
    reads_per_s = (feeder.tiny_reads and feeder.tiny_reads.per_s) or 0
    return decodes(feeder.process) and not (long and (pace.stalls_per_s or 0) * 2 > (pace.steps_per_s or reads_per_s))


def _stalls(feeder: Feeder) -> str:
    pace, python = feeder.pace, feeder.process.python
    per_s = pace.stalls_per_s or 0
    often = f"{units.rate(per_s)} stalls a second" if per_s >= 1 else f"A stall every {1 / per_s:.1f} s,"
    line = f"{often} of about {units.duration(pace.typical_stall_ns)}"
    if feeder.measured:
        count = max(1, round(per_s * pace.traced_s))
        line = f"{units.counted(count, 'stall')} of about {units.duration(pace.typical_stall_ns)}"
    if pace.upload_after_stall_bytes:
        line += f", ending in an upload of {units.size(pace.upload_after_stall_bytes)}"
    return line + (f"; the thread was in {python.stalls[0].place}" if python and python.stalls else "")


def _source(source: Source | None, host: HostSummary, own: ProcessHost) -> str | None:
    if own.workers:
        used = f"{units.counted(own.workers, 'worker process', 'worker processes')} used "
        used += f"{units.cores(own.workers_cpu_cores)} CPUs"
    elif (own.workers_cpu_cores or 0) >= BUSY_CORES:  # they come and go between two samples
        used = f"the process used {units.cores(own.cpu_used_cores)} CPUs, and short-lived children "
        used += units.cores(own.workers_cpu_cores)
    elif own.cpu_used_cores is not None:
        used = f"the process used {units.cores(own.cpu_used_cores)} CPUs" + " and has no workers" * (own.workers == 0)
    else:
        used = "CPU use is unknown"
    match source:
        case "disk":
            return f"Probably the disk: the container read {units.throughput(host.disk_read_bytes_per_s)}; {used}"
        case "network":
            return f"Probably the network: the pod downloaded {units.throughput(downloaded_bytes_per_s(host))}; {used}"
        case "CPU":
            return f"Probably the CPU: {used}"
    return None if own.cpu_used_cores is None else f"Little disk or network traffic was seen, and {used}"


def _shm(host: HostSummary) -> str | None:
    if not shm_is_full(host):
        return None
    return f"/dev/shm holds {units.size(host.shm_used_bytes)} of {units.size(host.shm_total_bytes)}"


def _fix(source: Source | None, host: HostSummary, own: ProcessHost) -> str:
    cpus = min(filter(None, (host.cpu_limit_cores, host.cpus)), default=None)
    workers = own.workers or 0
    wanted = max(4, 2 * workers)
    if source == "CPU" and cpus:
        wanted = min(wanted, max(1, int(cpus)))
    loader = f"DataLoader(num_workers={wanted}, pin_memory=True)"
    if source == "disk":
        fix = f"Put the data on faster storage, such as a local SSD, and read ahead: {loader}."
    elif source == "network":
        fix = f"Cache the data on the node, or fetch more at once: {loader}."
    elif wanted <= workers:
        fix = "The workers already fill the CPUs. Give the container more, or decode ahead of time or on the GPU."
    else:
        fix = f"{'Add workers' if workers else 'Load batches in parallel'}: {loader}."
    if cpus and source in ("CPU", None):
        fix += f" This container may use {cpus:g} CPU{'s' * (cpus != 1)}."
    if shm_is_full(host):
        fix += " Workers pass batches through /dev/shm: mount a larger emptyDir with medium: Memory there."
    return fix


def _profiled_loader_fix(feeder: Feeder) -> str:
    """A profile shows whether there are workers, but not how many, nor the CPUs."""
    stalls = feeder.process.python.stalls if feeder.process.python else ()
    frames = " ".join(frame.function for site in stalls for frame in site.stack)
    if "_MultiProcessingDataLoaderIter" in frames:
        return "The loader's workers do not keep up. Raise num_workers if CPUs are free, or make each sample cheaper."
    if "_SingleProcessDataLoaderIter" in frames:
        return "The DataLoader has no workers. Load batches in parallel: DataLoader(num_workers=4, pin_memory=True)."
    return "Load the next batch in another thread or process while the GPU works on this one."


_CAUSES: tuple[Meaning, ...] = ("gc", "loader", "checkpoint", "compile")
_FIXES: dict[Meaning | None, str] = {
    "gc": "Collect garbage less often: call gc.freeze() after set-up, or gc.disable() and collect every so many steps.",
    "checkpoint": "Save less often, or in the background: torch.distributed.checkpoint.async_save.",
    "compile": "Find out why it compiles again, with TORCH_LOGS=recompiles. Shapes that change are the usual reason.",
}
_WHERE = " To see which line that is, profile again with with_stack=True."
_HOST_FIX = "Move the host's work between launches to another thread or process, or onto the GPU."

RULE = Rule(
    "input-starved",
    Kind.SLOWDOWN,
    check,
    counters=("activity",),
    loss=Loss(
        "stalls waiting for input",
        ("stalls",),
        symptom=True,
        by_cause={
            "gc": "stalls to collect garbage",
            "checkpoint": "stalls to save checkpoints",
            "compile": "stalls to compile",
        },
    ),
)
