"""A process that is stuck while another in its container still makes calls.

Quiet alone proves nothing here, since a parent or a spare worker may hold a GPU and rest. The container's disk and CPU
figures are the working process's, so only what the quiet one itself waits for counts.
"""

from kubectl_gpudebug.analysis.aggregate.gpu_sharing import SMALLEST_TENANT_BYTES
from kubectl_gpudebug.analysis.causes.serving import is_known_server
from kubectl_gpudebug.analysis.causes.stack_meaning import meaning_of
from kubectl_gpudebug.analysis.causes.stopped.no_progress import (
    GPU_BUSY_PCT,
    PAUSE_FACTOR,
    WARNING_S,
    Cause,
    NoProgress,
    uses_gpu,
)
from kubectl_gpudebug.analysis.causes.stopped.quiet_period import quiet_period
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.queries import main_thread
from kubectl_gpudebug.analysis.model.summary import GpuSummary, ProcessSummary, Summary

_CAUSES: tuple[Cause, ...] = ("stopped", "loader", "gpu", "peers")  # in order of precedence
_LOADER = "/torch/utils/data/dataloader.py"


def stuck_process(evidence: Evidence) -> NoProgress | None:
    causes = stuck_beside_work(evidence.summary)
    for cause in _CAUSES:
        if stuck := tuple(process for process, its in causes if its == cause):
            return NoProgress(cause, quiet_period(evidence, min(each.activity.quiet_s for each in stuck)), stuck, 0)
    return None


def stuck_beside_work(summary: Summary) -> list[tuple[ProcessSummary, Cause]]:
    users = [process for process in summary.processes if not process.exited and uses_gpu(process)]
    if not any(process.activity.called and process.activity.quiet_s < WARNING_S for process in users):
        return []
    unfed = _busy_without_calls(summary)
    return [(process, cause) for process in users if (cause := _cause(process, unfed))]


def _busy_without_calls(summary: Summary) -> set[str]:
    """The GPUs that run work of the target's from before the attach. A stack at .item() does not show that wait."""
    callers = [process for process in summary.processes if process.activity.called]
    if any(process.gpu_uuids is None for process in callers):
        return set()
    fed = {uuid for process in callers for uuid in process.gpu_uuids or ()}
    return {gpu.uuid for gpu in summary.gpus if gpu.mostly_read and _own_load_pct(gpu) >= GPU_BUSY_PCT} - fed


def _own_load_pct(gpu: GpuSummary) -> float:
    alone = gpu.others_memory_bytes is not None and gpu.others_memory_bytes < SMALLEST_TENANT_BYTES
    return (gpu.utilization_pct if alone else gpu.own_utilization_pct) or 0


def _cause(process: ProcessSummary, unfed_gpus: set[str]) -> Cause | None:
    activity, python, thread = process.activity, process.python, main_thread(process)
    least_s = max(WARNING_S, PAUSE_FACTOR * activity.longest_pause_s)
    if activity.quiet_s < least_s:
        return None
    if thread and thread.usual_state == "stopped":
        return "stopped"
    # The last samples of the stack may be a second behind the calls.
    stack = python.lately[0].stack if python and python.lately and python.unchanged_s >= least_s - 1 else ()
    meaning = meaning_of(stack) if stack else None
    if activity.waiting_in or meaning in ("sync", "collective") or unfed_gpus.intersection(process.gpu_uuids or ()):
        if is_known_server(process):
            return None  # its workers wait in a broadcast for the next request
        # A rank's barrier ends in a sync too.
        return "peers" if meaning == "collective" or process.rank is not None else "gpu"
    return "loader" if any(frame.file.endswith(_LOADER) for frame in stack) else None
