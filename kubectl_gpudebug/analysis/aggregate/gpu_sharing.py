"""How much of a GPU's load and memory is the target's, from NVML's list of processes."""

from collections.abc import Set
from dataclasses import dataclass

from kubectl_gpudebug.records.gpu import GpuSample

SMALLEST_TENANT_BYTES = 256 << 20  # about one CUDA context
_MAX_PIDS = 1024
_SAMPLES_TO_FIND = 8  # a process that is listed for less may be one of the target's that the agent has yet to find


@dataclass(frozen=True)
class Shares:
    """Means over the trace."""

    own_utilization_pct: float | None = None
    others_utilization_pct: float | None = None
    others_memory_bytes: int | None = None


@dataclass(slots=True)
class _Sums:
    samples: int = 0
    utilization_pct: float = 0.0
    memory_bytes: int = 0
    memory_known: bool = True
    own: bool = False

    def add(self, utilization_pct: float | None, memory_bytes: int | None) -> None:
        self.samples += 1
        if utilization_pct is not None and 0 <= utilization_pct <= 100:
            self.utilization_pct += utilization_pct
        self.memory_bytes += max(0, memory_bytes or 0)
        self.memory_known &= memory_bytes is not None

    def merge(self, other: "_Sums") -> None:
        self.samples += other.samples
        self.utilization_pct += other.utilization_pct
        self.memory_bytes += other.memory_bytes
        self.memory_known &= other.memory_known
        self.own |= other.own

    @property
    def may_be_own(self) -> bool:
        return self.own or self.samples < _SAMPLES_TO_FIND


class Tenants:
    def __init__(self) -> None:
        self._device = _Sums()
        self._by_pid: dict[int, _Sums] = {}
        self._listed: set[int] = set()  # in the last sample
        self._gone_own, self._gone_others = _Sums(), _Sums()

    def add(self, sample: GpuSample) -> None:
        if sample.processes is None:
            return
        self._device.add(sample.utilization_pct, sample.memory_used_bytes)
        self._listed = {process.pid for process in sample.processes[:_MAX_PIDS]}
        for process in sample.processes[:_MAX_PIDS]:
            self._by_pid.setdefault(process.pid, _Sums()).add(process.utilization_pct, process.memory_used_bytes)
        if len(self._by_pid) > _MAX_PIDS:
            for gone in [self._by_pid.pop(pid) for pid in self._by_pid.keys() - self._listed]:
                (self._gone_own if gone.may_be_own else self._gone_others).merge(gone)

    def claim(self, own_pids: Set[int]) -> None:
        """Remember which are the target's, since its registry of processes forgets."""
        for pid in self._listed & own_pids:
            self._by_pid[pid].own = True

    def shares(self, own_pids: Set[int]) -> Shares:
        """Unknown unless NVML lists one of `own_pids`: older drivers give the node's PIDs, which all look foreign.

        Newer drivers leave out other PID namespaces, so a neighbour may show only as what is unaccounted for.
        """
        claimed = self._gone_own.own or any(sums.own for sums in self._by_pid.values())
        if not claimed and own_pids.isdisjoint(self._by_pid):
            return Shares()
        own = [self._gone_own]
        others = [self._gone_others] if self._gone_others.samples else []
        for pid, sums in self._by_pid.items():
            (own if pid in own_pids or sums.may_be_own else others).append(sums)
        device = self._device
        others_bytes = None
        if all(sums.memory_known for sums in (device, *own)):
            others_bytes = max(0, device.memory_bytes - sum(sums.memory_bytes for sums in own)) // device.samples
        own_pct, others_pct = self._utilization_pct(own), self._utilization_pct(others)
        if own_pct is not None and others_pct is None and others_bytes is not None:
            hidden = not others and others_bytes >= SMALLEST_TENANT_BYTES
            others_pct = round(max(0.0, device.utilization_pct / device.samples - own_pct), 2) if hidden else 0.0
        return Shares(own_pct, others_pct, others_bytes)

    def _utilization_pct(self, processes: list[_Sums]) -> float | None:
        """NVML gives no reading for an idle process, nor for any in a container before driver 570."""
        total = sum(sums.utilization_pct for sums in processes)
        return round(min(100.0, total / self._device.samples), 2) if total else None
