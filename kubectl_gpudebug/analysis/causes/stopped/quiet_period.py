"""What the GPUs and the container did while no call was made."""

from collections import Counter
from dataclasses import dataclass

from kubectl_gpudebug.analysis.aggregate.read_time import LEAST_READ_SHARE
from kubectl_gpudebug.analysis.catalog.programs import COMPILERS
from kubectl_gpudebug.analysis.causes.other_tenants import others_load_pct
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.queries import main_thread
from kubectl_gpudebug.analysis.model.readings import Mean
from kubectl_gpudebug.analysis.model.summary import ProcessSummary, Summary
from kubectl_gpudebug.analysis.model.timeline import Span, length_s

MOST_OF_TRACE = 0.8


@dataclass(frozen=True)
class QuietPeriod:
    """The figures of the quiet time alone."""

    quiet_s: float
    utilization_pct_by_gpu: dict[str, float]  # less what is proven to be another tenant's
    written_bytes_per_s: float
    read_bytes_per_s: float
    programs: tuple[tuple[str, float], ...]

    def utilization_pct(self, process: ProcessSummary | None = None) -> float | None:
        """Of the busiest of its GPUs, or of all where those are unknown."""
        own = process and process.gpu_uuids
        return max((pct for uuid, pct in self.utilization_pct_by_gpu.items() if not own or uuid in own), default=None)


def quiet_period(evidence: Evidence, quiet_s: float) -> QuietPeriod:
    spans = _last_spans(evidence.timeline, quiet_s)
    seconds = length_s(spans) or 1
    host = evidence.summary.host
    sizes: Counter[str] = sum((span.host_bytes for span in spans), Counter())
    own_network = not (host and host.host_network)
    means: dict[str, Mean] = {}
    read_ns: Counter[str] = Counter()
    for span in spans:
        for uuid, gpu in span.gpus.items():
            means.setdefault(uuid, Mean()).merge(gpu.utilization_pct)
            read_ns[uuid] += span.duration_ns if gpu.utilization_pct.weight else 0
    means = {uuid: mean for uuid, mean in means.items() if read_ns[uuid] / 1e9 >= LEAST_READ_SHARE * length_s(spans)}
    others_pct = _others_pct(evidence.summary)
    whole = quiet_s >= MOST_OF_TRACE * evidence.summary.duration_s
    return QuietPeriod(
        quiet_s=quiet_s,
        utilization_pct_by_gpu={
            uuid: max(0, mean.value - others_pct.get(uuid, 0)) for uuid, mean in means.items() if mean.value is not None
        },
        written_bytes_per_s=(sizes["disk_written"] + own_network * sizes["network_sent"]) / seconds,
        read_bytes_per_s=(sizes["disk_read"] + own_network * sizes["network_received"]) / seconds,
        programs=tuple(each for each in (host.busy_programs if host else ()) if whole or COMPILERS.match(each[0])),
    )


def _others_pct(summary: Summary) -> dict[str, float]:
    """Load that NVML credits to nobody may be an untraced process's, or the endless kernel that a thread spins for."""
    threads = [main_thread(process) for process in summary.processes if not process.exited]
    asleep = bool(threads) and all(thread and thread.usual_state == "sleeping" for thread in threads)
    return {
        gpu.uuid: others_load_pct(gpu, summary)
        for gpu in summary.gpus
        if asleep or gpu.others_utilization_pct is not None
    }


def _last_spans(spans: tuple[Span, ...], seconds: float) -> list[Span]:
    """Less a second at the start, which NVML's readings lag by."""
    taken, left_ns = [], (seconds - 1) * 1e9
    for span in reversed(spans):
        if (left_ns := left_ns - span.duration_ns) < 0:
            break
        taken.append(span)
    return taken
