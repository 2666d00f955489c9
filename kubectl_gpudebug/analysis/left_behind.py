"""A process that is stuck while another in its container still makes calls.

Quiet alone proves nothing here, since a parent or a spare worker may hold a GPU and rest. The container's disk, CPU and
GPU figures are the working process's, so only where the quiet one itself waits counts.
"""

from kubectl_gpudebug.analysis.evidence import Evidence
from kubectl_gpudebug.analysis.serving import is_known_server, main_thread
from kubectl_gpudebug.analysis.stack_meaning import meaning_of
from kubectl_gpudebug.analysis.standstill import PAUSE_FACTOR, WARNING_S, Cause, Standstill, lull_of, uses_gpu
from kubectl_gpudebug.analysis.summary import ProcessSummary

_CAUSES: tuple[Cause, ...] = ("stopped", "input", "gpu", "peers")  # in order of precedence
_LOADER = "/torch/utils/data/dataloader.py"


def left_behind(evidence: Evidence) -> Standstill | None:
    users = [process for process in evidence.summary.processes if not process.exited and uses_gpu(process)]
    if not any(process.activity.called and process.activity.quiet_s < WARNING_S for process in users):
        return None
    causes = [_cause(process) for process in users]
    for cause in _CAUSES:
        if stuck := tuple(process for process, its in zip(users, causes, strict=True) if its == cause):
            return Standstill(cause, lull_of(evidence, min(each.activity.quiet_s for each in stuck)), stuck, 0)
    return None


def _cause(process: ProcessSummary) -> Cause | None:
    activity, python, thread = process.activity, process.python, main_thread(process)
    least_s = max(WARNING_S, PAUSE_FACTOR * activity.longest_pause_s)
    if activity.quiet_s < least_s:
        return None
    if thread and thread.usual_state == "stopped":
        return "stopped"
    # The last samples of the stack may be a second behind the calls.
    stack = python.lately[0].stack if python and python.lately and python.unchanged_s >= least_s - 1 else ()
    meaning = meaning_of(stack) if stack else None
    if activity.waiting_in or meaning in ("sync", "collective"):
        if is_known_server(process):
            return None  # its workers wait in a broadcast for the next request
        # A rank's barrier ends in a sync too.
        return "peers" if meaning == "collective" or process.rank is not None else "gpu"
    return "input" if any(frame.file.endswith(_LOADER) for frame in stack) else None
