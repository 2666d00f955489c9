"""A job's ranks: the processes that do its GPU work, and how each behaves."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kubectl_gpudebug.analysis.catalog.kernel_classes import is_nccl
from kubectl_gpudebug.analysis.catalog.programs import LAUNCHER
from kubectl_gpudebug.analysis.model.finding import Subject
from kubectl_gpudebug.analysis.model.host import HostSummary
from kubectl_gpudebug.analysis.model.queries import operation_rate, origin_of, scaled_per_s, subject_of, time_in_pct
from kubectl_gpudebug.analysis.model.stacks import Site
from kubectl_gpudebug.analysis.model.summary import CallSummary, ProcessSummary, Summary
from kubectl_gpudebug.analysis.model.time_split import ProcessPace

# blocked: no call returns, and it waits for its GPU. stopped: no call returns, and it is outside CUDA.
Activity = Literal["working", "blocked", "stopped", "exited", "unknown"]

QUIET_S = 5.0  # or, in a short trace, nearly all of it
LEAST_QUIET_S = 2.0
SPINNING_PCT = 90
MOST_OTHERS_PCT = 10  # with more of another tenant's load, utilisation says nothing about a rank

_GPU_WAIT = re.compile(r"synchronize|barrier|all_?reduce|all_?gather|reduce_scatter|run_backward")


@dataclass(frozen=True)
class Rank:
    pod: str | None
    node: str | None
    pid: int | None
    number: int | None
    activity: Activity = "working"
    quiet_s: float = 0.0
    uses_nccl: bool = True
    gpu_busy_pct: float | None = None  # of a GPU that no other rank uses
    in_cuda_pct: float | None = None
    collectives_per_s: float = 0.0
    collective_bytes_per_s: float = 0.0
    site: Site | None = None  # where it is, if it is quiet; else where it stalls
    transports: tuple[str, ...] = ()
    host: HostSummary | None = None
    gpu_uuid: str | None = None
    nccl_only_pct: float | None = None  # measured
    stall_pct: float = 0.0
    steps: float = 0.0

    @property
    def subject(self) -> Subject:
        return Subject(pod=self.pod, pid=self.pid, rank=self.number, gpu=self.gpu_uuid)

    @property
    def place(self) -> str | None:
        return self.site.place if self.site else None

    @property
    def name(self) -> str:
        return self.subject.label

    @property
    def whereabouts(self) -> str:
        return located(self.name, self.pod, self.node)


def located(name: str, pod: str | None, node: str | None) -> str:
    where = ", ".join(f"{kind} {each}" for kind, each in (("pod", pod), ("node", node)) if each)
    return f"{name} ({where})" if where else name


def ranges(numbers: Sequence[int]) -> str:
    """As in 0-2,5."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def ranks_of(summary: Summary) -> list[Rank]:
    processes = sorted(_rank_processes(summary.processes), key=lambda process: (process.rank or 0, process.id))
    users = Counter(uuid for process in processes if not process.exited for uuid in process.gpu_uuids or ())
    utilization_pct = {
        gpu.uuid: gpu.whole_utilization_pct
        for gpu in summary.gpus
        if (gpu.others_utilization_pct or 0) <= MOST_OTHERS_PCT
    }
    ranks = []
    for process in processes:
        own = list(utilization_pct) if len(processes) == 1 and not process.gpu_uuids else []
        own += [uuid for uuid in process.gpu_uuids or () if users[uuid] == 1]
        readings = [reading for uuid in own if (reading := utilization_pct.get(uuid)) is not None]
        ranks.append(_rank(summary, process, max(readings, default=None)))
    return ranks


def _rank_processes(processes: Sequence[ProcessSummary]) -> Iterator[ProcessSummary]:
    """Launchers and data loaders' workers map CUDA and inherit RANK too. A restarted rank replaces its old self."""
    seen: set[int | None] = set()
    for process in sorted(processes, key=_likeliest_first):
        if process.exited:
            counts = process.rank not in seen and _collectives_per_s(process) > 0
        elif process.rank is None:
            counts = bool(process.calls or process.gpu_uuids)
        elif process.rank in seen:
            counts = _collectives_per_s(process) > 0
        else:
            counts = bool(process.calls or process.gpu_uuids) or not LAUNCHER.search(process.command or "")
        if counts:
            seen.add(process.rank)
            yield process


def _likeliest_first(process: ProcessSummary) -> tuple[int, ...]:
    held_bytes = process.gpu_memory_used_bytes or 0
    return process.exited, not _collectives_per_s(process), -held_bytes, not process.calls, process.id


def _rank(summary: Summary, process: ProcessSummary, gpu_busy_pct: float | None) -> Rank:
    calls, pace = process.calls or (), process.pace or ProcessPace()
    collectives = [call for call in calls if call.operation == "collective"]
    lately = process.python.lately[0] if process.python and process.python.lately else None
    stall = process.python.stalls[0] if process.python and process.python.stalls else None
    activity = _activity(summary, process, gpu_busy_pct, lately)
    transports = origin_of(process).transports
    has_peers = process.rank is not None or bool(set(transports) - {"socket"})
    collectives_per_s = _collectives_per_s(process)
    return Rank(
        pod=summary.target.pod,
        node=summary.target.node,
        pid=process.pid,
        number=process.rank,
        activity=activity,
        quiet_s=process.activity.quiet_s,
        # Every PyTorch process maps NCCL, so a quiet one needs a better sign of having peers.
        uses_nccl=collectives_per_s > 0 or (activity != "working" and has_peers),
        gpu_busy_pct=gpu_busy_pct,
        in_cuda_pct=_in_cuda_pct(calls),
        collectives_per_s=collectives_per_s,
        collective_bytes_per_s=sum(scaled_per_s(call, call.bytes) for call in collectives),
        site=stall if activity == "working" else lately,
        transports=transports,
        host=summary.host,
        nccl_only_pct=pace.time.nccl_only_pct,
        stall_pct=pace.time.host_stall_pct or 0,
        steps=(pace.steps_per_s or 0) * pace.traced_s,
        gpu_uuid=subject_of(process).gpu,
    )


def _activity(summary: Summary, process: ProcessSummary, gpu_busy_pct: float | None, lately: Site | None) -> Activity:
    if process.exited:
        return "exited"
    if process.calls is None:
        return "unknown"
    if process.activity.quiet_s < max(LEAST_QUIET_S, min(QUIET_S, 0.8 * _watched_s(summary))):
        return "working" if process.calls else "unknown"
    if process.activity.waiting_in:
        return "blocked"
    if process.activity.quiet_s < summary.duration_s / 4:  # too small a part of the mean utilisation
        return "stopped"
    # It may be polling, or in a call that began before the probes did.
    if gpu_busy_pct is not None:
        return "blocked" if gpu_busy_pct >= SPINNING_PCT else "stopped"
    if lately is None:
        return "stopped" if process.calls else "unknown"
    return "blocked" if any(_GPU_WAIT.search(frame.function) for frame in lately.stack) else "stopped"


def _watched_s(summary: Summary) -> float:
    """For how long a call would have been seen. On a loaded node, attaching takes much of a short trace."""
    traced_s = max((each.pace.traced_s for each in summary.processes if each.pace), default=summary.duration_s)
    return min(summary.duration_s, max(traced_s, summary.duration_s / 2))  # with less, the processes have just started


def _collectives_per_s(process: ProcessSummary) -> float:
    """A statically linked NCCL shows only in its kernels."""
    kernels = (kernel.per_s or 0 for kernel in process.kernels or () if kernel.named and is_nccl(kernel.name))
    return operation_rate(process.calls or (), "collective") or sum(kernels)


def _in_cuda_pct(calls: Sequence[CallSummary]) -> float | None:
    timed = [call for call in calls if call.total_ns is not None and call.operation != "collective"]
    return time_in_pct(timed) if timed else None
