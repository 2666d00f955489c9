"""What several rules ask about a summary's processes, GPUs and calls."""

from collections.abc import Iterable, Sequence

from kubectl_gpudebug.analysis.model.finding import Subject
from kubectl_gpudebug.analysis.model.host import ThreadState
from kubectl_gpudebug.analysis.model.limits import LEAST_DURATION_S, LEAST_PROFILED_KERNELS
from kubectl_gpudebug.analysis.model.summary import CallSummary, GpuSummary, ProcessSummary, Summary
from kubectl_gpudebug.analysis.model.time_split import ProcessPace
from kubectl_gpudebug.records.apis import Operation
from kubectl_gpudebug.records.host import Origin
from kubectl_gpudebug.records.trace import Target


def is_long_enough(summary: Summary) -> bool:
    """To judge its pace by."""
    if summary.time.measured:
        return sum(kernel.count for kernel in summary.kernels or ()) >= LEAST_PROFILED_KERNELS
    return summary.duration_s >= LEAST_DURATION_S


def one_of_many(target: Target) -> str | None:
    return f"1 of the {target.workload.pods:,} pods of {target.workload.name}" if target.workload else None


def process_label(process: ProcessSummary) -> str:
    return "a process" if process.pid is None else f"process {process.pid}"


def subject_of(process: ProcessSummary) -> Subject:
    only_gpu = process.gpu_uuids[0] if process.gpu_uuids and len(process.gpu_uuids) == 1 else None
    gpu = (process.pace and process.pace.gpu_uuid) or only_gpu
    return Subject(pod=process.pod, pid=process.pid, rank=process.rank, gpu=gpu)


def origin_of(process: ProcessSummary) -> Origin:
    """With everything unknown, if none was read."""
    return (process.host and process.host.origin) or Origin(process.id)


def main_thread(process: ProcessSummary) -> ThreadState | None:
    return next((each for each in (process.host.threads if process.host else ()) if each.tid == process.pid), None)


def utilizations_pct(process: ProcessSummary, summary: Summary) -> list[float]:
    """Of its GPUs, or of all where those are unknown."""
    own = (gpu for gpu in summary.gpus if process.gpu_uuids is None or gpu.uuid in process.gpu_uuids)
    return [pct for gpu in own if (pct := gpu.whole_utilization_pct) is not None]


def leading_pace(summary: Summary) -> ProcessPace | None:
    """Of the process that feeds the least busy GPU."""
    paces = [process.pace for process in summary.steady.processes if process.pace]
    return min(paces, key=lambda pace: (not pace.main_feeder, pace.time.gpu_busy_pct or 0), default=None)


def gpu_label(gpu: GpuSummary) -> str:
    return gpu.uuid if gpu.index is None or gpu.mig else f"GPU {gpu.index}"


def peak_pct(gpu: GpuSummary) -> float:
    """0 if it is unknown."""
    return min(100.0, 100 * (gpu.memory_peak_bytes or 0) / gpu.memory_total_bytes) if gpu.memory_total_bytes else 0.0


def fullest(gpus: Iterable[GpuSummary]) -> GpuSummary | None:
    return max(filter(peak_pct, gpus), key=peak_pct, default=None)


def operation_rate(calls: Iterable[CallSummary], operation: Operation) -> float:
    """Calls of one kind a second, apart from those that were only captured into a graph."""
    return sum(
        call.per_s * max(0, call.count - call.captured) / call.count
        for call in calls
        if call.operation == operation and call.per_s and call.count
    )


def launch_rate(calls: Sequence[CallSummary]) -> float:
    """Kernels and graphs together."""
    return operation_rate(calls, "launch") + operation_rate(calls, "graph")


def scaled_per_s(call: CallSummary, total: int | None) -> float:
    """One of a row's observed totals as a rate, scaled for coverage as its count is."""
    return (total or 0) * (call.per_s or 0) / call.count if call.count else 0.0


def time_in_pct(calls: Iterable[CallSummary]) -> float:
    """The share of one thread's time that these calls take."""
    return min(100.0, sum(scaled_per_s(call, call.total_ns) for call in calls) / 1e7)
