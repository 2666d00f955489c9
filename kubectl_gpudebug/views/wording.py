"""Phrases that several views share. They may hold text from the target, so they still need `printable`."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath

from kubectl_gpudebug.analysis.aggregate.single_calls import Call
from kubectl_gpudebug.analysis.model.queries import operation_rate
from kubectl_gpudebug.analysis.model.summary import GpuSummary, ProcessSummary, Summary, Tables, TracerSummary
from kubectl_gpudebug.analysis.model.time_split import TimeSplit
from kubectl_gpudebug.records.trace import EndReason, Target
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.kernel_names import kernel_label

EARLY_ENDS: dict[EndReason, str] = {
    "target-exited": "The target exited",
    "memory-headroom": "The tracer left because the pod came close to its memory limit",
    "cpu-quota": "The tracer left because the pod uses up its CPU limit, and the tracer would slow it too much",
    "connection-lost": "The connection to the agent was lost",
    "agent-failed": "The agent failed",
    "recording-cut": "The recording was cut short",
}
NO_PROBES = "n/a: no probes were counting"
NO_RETURN_PROBES = "n/a: return codes need return probes"
LOW_COVERAGE_PCT = 80.0
LEAST_SHOWN_QUOTA_PCT = 0.5

# NVML also gives "reasons" for clocks that are low by choice.
_NOT_SLOWDOWNS = ("idle", "application-clocks", "display-clock", "sync-boost")


def left_out(count: int) -> str:
    return f"and {count:,} more, which -o json lists"


def target_name(target: Target) -> str:
    if target.profile:
        return PurePath(target.profile).name or target.profile
    if target.pod:
        return f"{target.namespace}/{target.pod}" if target.namespace else target.pod
    return f"process {target.pid}" if target.pid else "the target"


def thread_name(tid: int, name: str | None) -> str:
    return f"{tid} {units.clipped(name, 24)}" if name else str(tid)


def process_name(process: ProcessSummary) -> str:
    pid = units.NA if process.pid is None else str(process.pid)
    return pid if process.rank is None else f"{pid} r{process.rank}"


def gpu_number(gpu: GpuSummary, gpus: Sequence[GpuSummary]) -> int:
    """NVML's index, unless it is missing or shared, as it is between MIG slices."""
    distinct = len({each.index for each in gpus} - {None}) == len(gpus)
    return gpu.index if distinct and gpu.index is not None else gpus.index(gpu)


def slowdowns(throttle_reasons: Iterable[str] | None) -> list[str]:
    return [reason for reason in throttle_reasons or () if reason not in _NOT_SLOWDOWNS]


def xids(gpu: GpuSummary) -> list[str]:
    return [f"Xid {xid.code}" + (f" ({xid.count:,} times)" if xid.count > 1 else "") for xid in gpu.xids]


def activity(tables: Tables | Summary) -> list[str]:
    """Rates of launches, copies and syncs."""
    if tables.calls is None:
        return [f"calls {NO_PROBES}"]
    if not tables.calls:
        return ["no CUDA calls"]
    if any(call.per_s is None for call in tables.calls):
        return [units.counted(sum(call.count for call in tables.calls), "call")]
    parts = [f"{units.rate(operation_rate(tables.calls, 'launch'))} launches/s"]
    if graphs := operation_rate(tables.calls, "graph"):
        parts.append(f"{units.rate(graphs)} graphs/s")
    moved = ", ".join(f"{copy.direction} {units.throughput(copy.bytes_per_s)}" for copy in tables.copies or ())
    parts.append(f"{units.rate(operation_rate(tables.calls, 'copy'))} copies/s" + (f" ({moved})" if moved else ""))
    parts.append(f"{units.rate(operation_rate(tables.calls, 'sync'))} syncs/s")
    if collectives := operation_rate(tables.calls, "collective"):
        parts.append(f"{units.rate(collectives)} collectives/s")
    return parts


def time_split(time: TimeSplit) -> str:
    """Empty if it is unknown."""
    if time.gpu_busy_pct is None:
        return ""
    busy, stalls, between = map(units.percent, (time.gpu_busy_pct, time.host_stall_pct, time.between_calls_pct))
    nccl = f" (only NCCL {units.percent(time.nccl_only_pct)})" if time.nccl_only_pct else ""
    return f"GPU busy {busy}{nccl}, host stalls {stalls}, between calls {between}"


def time_basis(time: TimeSplit) -> str:
    return "measured by the profiler" if time.measured else "an estimate, from the calls and NVML"


def seconds(at_s: float, whole_s: float | None = None) -> str:
    """With more digits where the whole is short."""
    return f"{at_s:,.{3 if 0 < (whole_s or at_s) < 1 else 1}f} s"


def tracer_state(tracer: TracerSummary) -> list[str]:
    if tracer.attach_method == "profiler":
        return ["the PyTorch profiler"]
    quota_pct = tracer.quota_overhead_pct or 0
    quota = f" ({units.percent(quota_pct, 1)} CPU quota)" if quota_pct >= LEAST_SHOWN_QUOTA_PCT else ""
    return [
        f"overhead {units.percent(tracer.overhead_pct, 1)}{quota}",
        f"coverage {units.percent(tracer.coverage_pct)}",
        f"{units.counted(tracer.dropped_events, 'event')} dropped",
    ]


def estimated_calls(summary: Summary) -> str:
    """Empty unless coverage is low and the agent gave a range."""
    calls = summary.calls or ()
    ranges = [call.estimated_count_range for call in calls]
    if not any(ranges) or (summary.tracer.coverage_pct or 0) >= LOW_COVERAGE_PCT:
        return ""
    if any(call.estimated_count and not call.estimated_count_range for call in calls):
        return ""
    lows, highs = zip(*(call.estimated_count_range or (call.count, call.count) for call in calls), strict=True)
    likely = sum(call.estimated_count or call.count for call in calls)
    return f"about {likely:,} calls in all, between {sum(lows):,} and {sum(highs):,}"


def checked_share(summary: Summary) -> str:
    """Empty if every call's return code was seen."""
    calls = summary.calls or ()
    timed, count = sum(call.timed_count for call in calls), sum(call.count for call in calls)
    return f"in the {units.percent(100 * timed / count)} of calls whose result was seen" if 0 < timed < count else ""


def call_subject(call: Call) -> str:
    if call.kernel is not None:
        subject = kernel_label(call.kernel, bool(call.named))
    elif call.handle is not None:
        subject = f"graph {call.handle}"
    else:
        direction = "" if call.direction in (None, "unknown") else call.direction
        subject = f"{direction} {'' if call.bytes is None else units.size(call.bytes)}".strip()
    return f"captured: {subject}" if call.captured else subject


def launch_shape(call: Call) -> str:
    """As in CUDA source: <<<grid, block>>>."""
    if call.grid is None or call.block is None:
        return ""
    return f"<<<{_dimensions(call.grid)}, {_dimensions(call.block)}>>>"


def call_failure(call: Call) -> str:
    return (call.error or f"error {call.code}") if call.code else ""


def _dimensions(sizes: tuple[int, int, int]) -> str:
    x, y, z = sizes
    if z != 1:
        return f"({x},{y},{z})"
    return str(x) if y == 1 else f"({x},{y})"
