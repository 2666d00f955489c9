"""Whether a process has the shape of a search: a few kernels at full load, with almost nothing going in or out."""

from collections.abc import Iterable
from dataclasses import dataclass

from kubectl_gpudebug.analysis.catalog.mining_kernels import names_numerical_work
from kubectl_gpudebug.analysis.model.queries import operation_rate, origin_of, time_in_pct, utilizations_pct
from kubectl_gpudebug.analysis.model.summary import KernelSummary, ProcessSummary, Summary

LEAST_WATCHED_S = 2.0
LEAST_LAUNCHES = 8
MOST_KERNELS = 20
MOST_LAUNCHES_PER_ROUND = 64
MOST_BYTES_PER_S = 256 << 10
MOST_RESULT_BYTES = 4096
LEAST_READS = 3
LEAST_WAITING_PCT = 50.0
LEAST_UTILIZATION_PCT = 70.0
LEAST_SOLE_UTILIZATION_PCT = 90.0
RARE_SHARE = 0.01
SCALAR_BYTES = 8


@dataclass(frozen=True)
class Loop:
    launches_per_s: float
    utilization_pct: float | None
    waiting_pct: float
    input_bytes_per_s: float
    result_bytes: float | None  # of a read; None if it makes hardly any
    numerical: bool  # its kernels' names or libraries account for the load, or it is a notebook
    reads_a_scalar: bool  # from Python and with no input at all, as `.item()` on a product does


def search_loop(process: ProcessSummary, summary: Summary) -> Loop | None:
    calls, kernels = process.calls or (), process.kernels or ()
    launches = sum(kernel.count for kernel in kernels)
    launches_per_s = operation_rate(calls, "launch")
    if launches < LEAST_LAUNCHES or not launches_per_s:
        return None
    watched_s = sum(kernel.estimated_count or kernel.count for kernel in kernels) / launches_per_s
    usual = [kernel for kernel in kernels if kernel.count >= launches * RARE_SHARE]
    if watched_s < LEAST_WATCHED_S or not 0 < len(usual) <= MOST_KERNELS:
        return None
    if operation_rate(calls, "graph") or operation_rate(calls, "collective"):
        return None

    inputs = [copy for copy in process.copies or () if copy.direction in ("HtoD", "PtoP", "unknown")]
    reads = [copy for copy in process.copies or () if copy.direction in ("DtoH", "unknown")]
    input_bytes_per_s, output_bytes_per_s = (sum(copy.bytes_per_s or 0 for copy in way) for way in (inputs, reads))
    read_count = sum(copy.count for copy in reads)
    result_bytes = sum(copy.bytes for copy in reads) / read_count if read_count >= LEAST_READS else None
    # Unnamed kernels share one row, so the length of a round is what tells a few of them from a model's layers.
    rounds_per_s = sum(copy.per_s or 0 for copy in reads) if result_bytes else operation_rate(calls, "sync")
    if (
        max(input_bytes_per_s, output_bytes_per_s) > MOST_BYTES_PER_S
        or (result_bytes or 0) > MOST_RESULT_BYTES
        or launches_per_s > rounds_per_s * MOST_LAUNCHES_PER_ROUND
    ):
        return None

    utilization_pct, waiting_pct = max(utilizations_pct(process, summary), default=None), _waiting_pct(process)
    waits = waiting_pct >= LEAST_WAITING_PCT and (utilization_pct is None or utilization_pct >= LEAST_UTILIZATION_PCT)
    if not waits and not ((utilization_pct or 0) >= LEAST_SOLE_UTILIZATION_PCT and _alone(process, summary)):
        return None
    program = origin_of(process).executable or (process.command or "").partition(" ")[0]
    in_python = program.rpartition("/")[2].startswith("python")
    scalar = in_python and not input_bytes_per_s and 0 < (result_bytes or 0) <= SCALAR_BYTES
    numerical = _numerical(process, usual)
    return Loop(launches_per_s, utilization_pct, waiting_pct, input_bytes_per_s, result_bytes, numerical, scalar)


def computes_on_nothing(process: ProcessSummary) -> bool:
    """What is left of the shape in a miner that throttles itself or replays graphs. Too weak to be a sign."""
    calls = process.calls or ()
    launches = sum(call.count for call in calls if call.operation in ("launch", "graph"))
    crossing = (copy for copy in process.copies or () if copy.direction != "DtoD")
    return (
        launches >= LEAST_LAUNCHES
        and not operation_rate(calls, "collective")
        and sum(copy.bytes_per_s or 0 for copy in crossing) <= MOST_BYTES_PER_S
        and not _numerical(process, process.kernels or ())
    )


def _numerical(process: ProcessSummary, kernels: Iterable[KernelSummary]) -> bool:
    return (
        "ipykernel" in (process.command or "")
        or bool(origin_of(process).numerical_libraries)
        or any(names_numerical_work(kernel.name) for kernel in kernels)
    )


def _waiting_pct(process: ProcessSummary) -> float:
    """Utilisation is the whole GPU's. Time spent waiting for it shows that the load is this process's own."""
    waits = (call for call in process.calls or () if call.operation in ("sync", "copy"))
    return time_in_pct(waits)


def _alone(process: ProcessSummary, summary: Summary) -> bool:
    def elsewhere(other: ProcessSummary) -> bool:
        return bool(process.gpu_uuids and other.gpu_uuids and set(process.gpu_uuids).isdisjoint(other.gpu_uuids))

    return all(other.id == process.id or other.calls == () or elsewhere(other) for other in summary.processes)
