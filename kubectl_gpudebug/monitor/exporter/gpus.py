"""NVML's latest readings of a container's GPUs."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from statistics import fmean

from kubectl_gpudebug.analysis.aggregate.gpu_sharing import SMALLEST_TENANT_BYTES
from kubectl_gpudebug.analysis.model.limits import MAX_GPUS
from kubectl_gpudebug.analysis.model.readings import plausible
from kubectl_gpudebug.analysis.model.summary import GpuSummary
from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.exporter.samples import FaultCounter, Sample, known, label
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid

MAX_XIDS = 32
_MAX_REASONS = 9
_MAX_READINGS = 128
_STALE_NS = 5_000_000_000  # ten of NVML's rounds


class Devices:
    def __init__(self) -> None:
        self.xids = FaultCounter(metrics.GPU_XIDS, MAX_XIDS, ("other", "other"))
        self._details: dict[str, Gpu] = {}
        self._latest: dict[str, tuple[float, GpuSample]] = {}
        self._utilization_pct: dict[str, deque[tuple[int, float]]] = {}
        self._silent_ns: Counter[str] = Counter()

    @property
    def any_silent(self) -> bool:
        return any(silent_ns > _STALE_NS for silent_ns in self._silent_ns.values())

    def advance(self, length_ns: int) -> None:
        self._silent_ns.update(dict.fromkeys(self._details, length_ns))

    @property
    def uuids(self) -> tuple[str, ...]:
        return tuple(self._details)

    def add(self, record: Gpu | GpuSample | Xid, now_s: float) -> None:
        uuid = label(record.uuid)
        if uuid not in self._details:
            if len(self._details) >= MAX_GPUS:
                return
            self._details[uuid], self._utilization_pct[uuid] = Gpu(uuid), deque(maxlen=_MAX_READINGS)
        if isinstance(record, Gpu):
            self._details[uuid] = record
        elif isinstance(record, Xid):
            self.xids.add((uuid, str(record.code)), 1, now_s)
        else:
            self._latest[uuid] = now_s, record
            self._silent_ns[uuid] = 0
            readings = self._utilization_pct[uuid]
            if (busy_pct := plausible(record.utilization_pct, limit=100)) is not None:
                readings.append((record.at_ns, busy_pct))
            while readings and readings[0][0] <= record.at_ns - metrics.RECENT_S * 1e9:
                readings.popleft()

    def samples(self, fresh_since_s: float) -> Iterator[Sample]:
        for uuid, gpu in self._details.items():
            details = (label(gpu.name), label(gpu.index), label(gpu.driver_version), "true" if gpu.mig else "false")
            yield Sample(metrics.GPU_INFO, (uuid, *details), 1)
            yield from known(metrics.GPU_MEMORY_LIMIT, (uuid,), plausible(gpu.memory_total_bytes))
            yield from known(metrics.GPU_POWER_LIMIT, (uuid,), plausible(gpu.power_limit_w))
        for uuid, sample in self._fresh(fresh_since_s):
            if sample.utilization_pct is not None and (readings := self._utilization_pct[uuid]):
                yield Sample(metrics.GPU_UTILIZATION, (uuid,), fmean(pct for _, pct in readings) / 100)
            yield from _readings(uuid, sample)

    def sharing(self, users: Counter[str], lately: tuple[GpuSummary, ...]) -> Iterator[Sample]:
        """`users` counts the traced containers of each GPU. Other tenants show only as memory that is not ours."""
        others_bytes = {label(gpu.uuid): gpu.others_memory_bytes for gpu in lately}
        for uuid in self._details:
            if users[uuid] > 1:
                yield Sample(metrics.GPU_SHARED, (uuid,), 1)
            elif self._silent_ns[uuid] <= _STALE_NS and (size_bytes := others_bytes.get(uuid)) is not None:
                yield Sample(metrics.GPU_SHARED, (uuid,), size_bytes >= SMALLEST_TENANT_BYTES)

    def held(self, pids: Mapping[int, str], fresh_since_s: float) -> Iterator[Sample]:
        """`pids` maps a PID as NVML gives it to its label."""
        for uuid, sample in self._fresh(fresh_since_s):
            sizes = {each.pid: each.memory_used_bytes for each in sample.processes or () if each.pid in pids}
            for pid, size_bytes in sizes.items():
                yield from known(metrics.PROCESS_GPU_MEMORY, (uuid, pids[pid]), plausible(size_bytes))

    def _fresh(self, since_s: float) -> Iterator[tuple[str, GpuSample]]:
        for uuid, (at_s, sample) in self._latest.items():
            if at_s >= since_s and self._silent_ns[uuid] <= _STALE_NS:
                yield uuid, sample


def _readings(uuid: str, sample: GpuSample) -> Iterator[Sample]:
    yield from known(metrics.GPU_MEMORY_USED, (uuid,), plausible(sample.memory_used_bytes))
    yield from known(metrics.GPU_POWER, (uuid,), plausible(sample.power_w))
    yield from known(metrics.GPU_TEMPERATURE, (uuid,), plausible(sample.temperature_c))
    if (clock_mhz := plausible(sample.sm_clock_mhz)) is not None:
        yield Sample(metrics.GPU_SM_CLOCK, (uuid,), clock_mhz * 1e6)
    yield from known(metrics.GPU_PCIE, (uuid, "transmit"), plausible(sample.pcie_tx_bytes_per_s))
    yield from known(metrics.GPU_PCIE, (uuid, "receive"), plausible(sample.pcie_rx_bytes_per_s))
    for reason in sorted({label(reason) for reason in sample.throttle_reasons or ()} - {"idle"})[:_MAX_REASONS]:
        yield Sample(metrics.GPU_THROTTLED, (uuid, reason), 1)
