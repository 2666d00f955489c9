"""NVML's readings over a trace."""

from collections import Counter, deque
from collections.abc import Set

from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.gpu_sharing import Tenants
from kubectl_gpudebug.analysis.aggregate.reading_gaps import GpuGaps
from kubectl_gpudebug.analysis.model.limits import MAX_GPUS
from kubectl_gpudebug.analysis.model.readings import Mean, plausible
from kubectl_gpudebug.analysis.model.summary import GpuSummary, XidSummary
from kubectl_gpudebug.records.counters import HardwareCounters
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid

HISTORY_SAMPLES = 240
_MAX_PIDS = 1024
_MAX_REASONS = 32
_MAX_XID_CODES = 256


class GpuReadings:
    def __init__(self, uuid: str) -> None:
        self.details = Gpu(uuid)
        self.history: deque[GpuSample] = deque(maxlen=HISTORY_SAMPLES)
        # The last reading for each process that NVML has listed. None until it lists processes at all.
        self.memory_by_pid: dict[int, int | None] | None = None
        self.utilization, self._power, self._pcie_tx, self._pcie_rx = Mean(), Mean(), Mean(), Mean()
        self._memory_peak_bytes: int | None = None
        self._throttle_reasons: list[str] | None = None
        self._xids: Counter[int] = Counter()
        self._tenants = Tenants()
        self.gaps = GpuGaps()

    def add(self, record: Gpu | GpuSample | Xid) -> None:
        if isinstance(record, Gpu):
            self.details = replace(record, power_limit_w=plausible(record.power_limit_w))
        elif isinstance(record, GpuSample):
            self._add_sample(record)
        elif len(self._xids) < _MAX_XID_CODES or record.code in self._xids:
            self._xids[record.code] += 1

    def advance(self, start_ns: int, end_ns: int, own_pids: Set[int]) -> None:
        self._tenants.claim(own_pids)
        self.gaps.advance(start_ns, end_ns)
        if self.history and self.gaps.any.silent:
            # Whoever shows the last reading then shows none, and a chart has a break.
            self.history.append(GpuSample(self.details.uuid, self.history[-1].at_ns))

    def summary(self, own_pids: Set[int] = frozenset()) -> GpuSummary:
        gpu = self.details
        shares = self._tenants.shares(own_pids)
        last = self.history[-1] if self.history else GpuSample(gpu.uuid, 0)
        return GpuSummary(
            uuid=gpu.uuid,
            name=gpu.name,
            index=gpu.index,
            driver_version=gpu.driver_version,
            mig=gpu.mig,
            utilization_pct=self.utilization.value,
            memory_used_bytes=last.memory_used_bytes,
            memory_peak_bytes=self._memory_peak_bytes,
            memory_total_bytes=gpu.memory_total_bytes,
            power_w=self._power.value,
            power_limit_w=gpu.power_limit_w,
            temperature_c=last.temperature_c,
            sm_clock_mhz=last.sm_clock_mhz,
            max_sm_clock_mhz=gpu.max_sm_clock_mhz,
            memory_clock_mhz=last.memory_clock_mhz,
            throttle_reasons=None if self._throttle_reasons is None else tuple(self._throttle_reasons),
            pcie_tx_bytes_per_s=self._pcie_tx.value,
            pcie_rx_bytes_per_s=self._pcie_rx.value,
            xids=tuple(XidSummary(code=code, count=count) for code, count in self._xids.most_common()),
            own_utilization_pct=shares.own_utilization_pct,
            others_utilization_pct=shares.others_utilization_pct,
            others_memory_bytes=shares.others_memory_bytes,
            coverage_pct=self.gaps.coverage_pct,
        )

    def _add_sample(self, sample: GpuSample) -> None:
        sample = replace(
            sample,
            utilization_pct=plausible(sample.utilization_pct, limit=100),
            power_w=plausible(sample.power_w),
            temperature_c=plausible(sample.temperature_c),
        )
        self.history.append(replace(sample, processes=None))
        self.gaps.add(sample)
        self._tenants.add(sample)
        self.utilization.add(sample.utilization_pct)
        self._power.add(sample.power_w)
        self._pcie_tx.add(plausible(sample.pcie_tx_bytes_per_s))
        self._pcie_rx.add(plausible(sample.pcie_rx_bytes_per_s))
        if sample.memory_used_bytes is not None:
            self._memory_peak_bytes = max(self._memory_peak_bytes or 0, sample.memory_used_bytes)
        if sample.throttle_reasons is not None:
            self._throttle_reasons = sorted({*(self._throttle_reasons or ()), *sample.throttle_reasons})[:_MAX_REASONS]
        if sample.processes is not None:
            now = {process.pid: process.memory_used_bytes for process in sample.processes}
            gone = [item for item in (self.memory_by_pid or {}).items() if item[0] not in now]
            self.memory_by_pid = dict([*gone, *now.items()][-_MAX_PIDS:])


class Gpus:
    def __init__(self) -> None:
        self.by_uuid: dict[str, GpuReadings] = {}

    def add(self, record: Gpu | GpuSample | Xid) -> None:
        if record.uuid not in self.by_uuid:
            if len(self.by_uuid) >= MAX_GPUS:
                return
            self.by_uuid[record.uuid] = GpuReadings(record.uuid)
        self.by_uuid[record.uuid].add(record)

    def advance(self, start_ns: int, end_ns: int, own_pids: Set[int]) -> frozenset[str]:
        """Ends an interval, whose times count from the start of the trace. Returns the GPUs that gave utilisation."""
        for gpu in self.by_uuid.values():
            gpu.advance(start_ns, end_ns, own_pids)
        return frozenset(uuid for uuid, gpu in self.by_uuid.items() if gpu.gaps.gives("utilisation"))

    def lists(self, pid: int | None) -> bool:
        return any(pid in (gpu.memory_by_pid or ()) for gpu in self.by_uuid.values())

    def readings(self) -> dict[str, tuple[float, int]]:
        """For each GPU, the sum and the number of its utilisation readings so far."""
        means = {uuid: gpu.utilization for uuid, gpu in self.by_uuid.items()}
        return {uuid: (mean.total, int(mean.weight)) for uuid, mean in means.items() if mean.weight}

    def summary(self, own_pids: Set[int] = frozenset()) -> tuple[GpuSummary, ...]:
        return tuple(gpu.summary(own_pids) for gpu in self.by_uuid.values())

    def used_by(self, pid: int | None) -> tuple[tuple[str, ...] | None, int | None]:
        """A process's GPUs, and its memory on them.

        Unknown rather than none if NVML does not list it: older drivers give the node's PIDs, which match nothing.
        """
        held = {
            uuid: gpu.memory_by_pid[pid]
            for uuid, gpu in self.by_uuid.items()
            if pid is not None and gpu.memory_by_pid and pid in gpu.memory_by_pid
        }
        if not held:
            return None, None
        sizes = [size for uuid, size in held.items() if size is not None and self.by_uuid[uuid].gaps.gives("process")]
        return tuple(held), sum(sizes) if len(sizes) == len(held) else None


def plausible_counters(counters: HardwareCounters) -> HardwareCounters:
    return HardwareCounters(
        tuple(
            replace(
                gpu,
                uuid=gpu.uuid[:100],
                engine_active_pct=plausible(gpu.engine_active_pct, limit=100),
                sm_active_pct=plausible(gpu.sm_active_pct, limit=100),
                tensor_active_pct=plausible(gpu.tensor_active_pct, limit=100),
                dram_active_pct=plausible(gpu.dram_active_pct, limit=100),
                pcie_tx_bytes_per_s=plausible(gpu.pcie_tx_bytes_per_s),
                pcie_rx_bytes_per_s=plausible(gpu.pcie_rx_bytes_per_s),
            )
            for gpu in counters.gpus[:MAX_GPUS]
        )
    )
