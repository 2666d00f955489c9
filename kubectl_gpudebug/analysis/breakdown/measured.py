"""The time split of a profile, measured. Unlike NVML's utilisation, busy time here includes copies and memsets."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.gpu_time import DeviceTime, GpuTime, Stall
from kubectl_gpudebug.analysis.aggregate.processes import Processes, TracedProcess
from kubectl_gpudebug.analysis.breakdown.process_estimate import split
from kubectl_gpudebug.analysis.breakdown.queue_model import Fit, with_stalls
from kubectl_gpudebug.analysis.catalog.kernel_classes import class_of
from kubectl_gpudebug.analysis.model.summary import ClassSummary, KernelSummary
from kubectl_gpudebug.analysis.model.time_split import Breakdown, KernelClass, ProcessPace, TimeSplit
from kubectl_gpudebug.records.profile import ProfiledProcess

_LEAST_SYNCS_PER_STEP = 0.7


def measure(processes: Processes, steps_per_s: Callable[[int], float | None]) -> Breakdown:
    """`steps_per_s` finds a process's steps in its calls, for a profile that does not mark them."""
    by_gpu: dict[str, TimeSplit] = {}
    paces = {}
    for id, traced in processes.listed.items():
        if traced.profile and (time := traced.gpu_time) and time.end_ns > time.start_ns and traced.time.traced_ns:
            uuids = traced.profile.gpu_uuids
            per_s = _marked_steps_per_s(traced.profile.step_starts_ns, time) or _if_synced(steps_per_s(id), traced)
            paces[id] = _pace(traced, traced.profile, time, per_s)
            by_gpu |= {uuid: _split(time, device) for uuid, device in zip(uuids, time.each or [time.all], strict=False)}
    times = (pace.time for pace in paces.values())
    return Breakdown(
        min(times, key=lambda time: time.gpu_busy_pct or 0, default=TimeSplit(measured=True)), by_gpu, paces
    )


def kernel_classes(kernels: Iterable[KernelSummary], processes: Processes) -> tuple[ClassSummary, ...]:
    """Work that overlaps counts in full, so the shares are of the sum, not of wall time."""
    spent: Counter[KernelClass] = Counter()
    spent["copies"] = sum(traced.gpu_time.transfer_ns for traced in processes.listed.values() if traced.gpu_time)
    for kernel in kernels:
        spent[class_of(kernel.name)] += kernel.gpu_ns or 0
    return tuple(
        ClassSummary(name=name, gpu_ns=gpu_ns, share_pct=round(100 * gpu_ns / spent.total(), 1))
        for name, gpu_ns in (+spent).most_common()
    )


def _pct(time: GpuTime, part_ns: float) -> float:
    return max(0.0, min(100.0, 100 * part_ns / (time.end_ns - time.start_ns)))


def _split(time: GpuTime, device: DeviceTime) -> TimeSplit:
    busy_pct, stall_pct = _pct(time, device.work.total_ns), _pct(time, time.stalled_ns(device))
    between_pct = round(100 - round(busy_pct, 1) - round(stall_pct, 1), 1)
    nccl_pct = round(_pct(time, device.kernels.total_ns - device.computing.total_ns), 1)
    return replace(split(busy_pct, between_pct), measured=True, nccl_only_pct=nccl_pct)


def _pace(traced: TracedProcess, profile: ProfiledProcess, time: GpuTime, steps_per_s: float | None) -> ProcessPace:
    whole = _split(time, time.all)
    first_step_ns = min(profile.step_starts_ns, default=0)
    inside: list[Stall] = []
    at_edges: list[Stall] = []
    for start_ns, stall in zip(time.stall_starts_ns, time.stalls, strict=True):
        # Between steps that run without it, a stall at either end is the script's set-up or the profiler's stop.
        outside = start_ns + stall.gap_ns / 2 < first_step_ns or start_ns + stall.gap_ns >= time.all.work.until_ns
        (at_edges if steps_per_s and outside else inside).append(stall)
    stalls = with_stalls(Fit(0, 0), inside)
    gaps_s = sum(stall.gap_ns for stall in inside) / 1e9
    return ProcessPace(
        time=whole,
        steps_per_s=steps_per_s,
        pause_pct=round(_pct(time, sum(stall.idle_ns for stall in at_edges)), 1),
        gpu_uuid=profile.gpu_uuids[0] if len(profile.gpu_uuids) == 1 else None,
        load_before_ns=profile.load_before_ns if time.start_ns == profile.start_ns else 0,
        stalls_per_s=stalls.stalls_per_gap_s and traced.time.per_s(stalls.stalls_per_gap_s * gaps_s),
        typical_stall_ns=stalls.typical_stall_ns,
        upload_after_stall_bytes=stalls.upload_bytes,
        threads=traced.time.threads(),
        copying_pct=round(_pct(time, time.all.work.total_ns - time.all.kernels.total_ns), 1),
        starved_pct=round(max(0, (whole.between_calls_pct or 0) - _pct(time, time.in_slow_calls_ns)), 1),
        main_feeder=True,
        from_events=True,
        traced_s=round(traced.time.traced_ns / 1e9, 6),
    )


def _if_synced(steps_per_s: float | None, traced: TracedProcess) -> float | None:
    """A profile may hold a single step, and then it is the layers that recur. No layer waits for the GPU."""
    syncs = sum(row.count.observed for api, row in traced.tally.calls.items() if api.operation == "sync")
    return steps_per_s if steps_per_s and traced.time.per_s(syncs) >= _LEAST_SYNCS_PER_STEP * steps_per_s else None


def _marked_steps_per_s(starts_ns: Sequence[int], time: GpuTime) -> float | None:
    """Of the steps that lie mostly in this time. The last ends with the GPU's work, which may lag the host."""
    steps = sum(start_ns + end_ns > 2 * time.start_ns for start_ns, end_ns in pairwise((*starts_ns, time.end_ns)))
    return round(steps * 1e9 / (time.end_ns - time.start_ns), 2) if steps > 1 and starts_ns[-1] < time.end_ns else None
