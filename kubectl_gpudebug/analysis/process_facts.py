"""What several rules ask about one process of a summary."""

from kubectl_gpudebug.analysis.host import ThreadState
from kubectl_gpudebug.analysis.summary import ProcessSummary, Summary
from kubectl_gpudebug.records.host import Origin


def process_label(process: ProcessSummary) -> str:
    return "a process" if process.pid is None else f"process {process.pid}"


def origin_of(process: ProcessSummary) -> Origin:
    """With everything unknown, if none was read."""
    return (process.host and process.host.origin) or Origin(process.id)


def main_thread(process: ProcessSummary) -> ThreadState | None:
    return next((each for each in (process.host.threads if process.host else ()) if each.tid == process.pid), None)


def utilizations_pct(process: ProcessSummary, summary: Summary) -> list[float]:
    """Of its GPUs, or of all where those are unknown."""
    own = (gpu for gpu in summary.gpus if process.gpu_uuids is None or gpu.uuid in process.gpu_uuids)
    return [gpu.utilization_pct for gpu in own if gpu.utilization_pct is not None]
