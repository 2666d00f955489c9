"""What NVML says about the target's GPUs."""

from kubectl_gpudebug.records.base import Fact, Part, Record


class Gpu(Fact, frozen=True):
    """Sent before the GPU's first sample."""

    uuid: str
    name: str | None = None
    index: int | None = None
    driver_version: str | None = None
    memory_total_bytes: int | None = None
    power_limit_w: float | None = None
    max_sm_clock_mhz: int | None = None
    mig: bool = False
    minor: int | None = None  # the N of /dev/nvidiaN

    def key(self) -> tuple[int | None, object]:
        return None, self.uuid


class GpuProcess(Part, frozen=True):
    pid: int  # as NVML gives it: in the agent's namespace, or the node's with older drivers
    memory_used_bytes: int | None = None
    utilization_pct: float | None = None


class GpuSample(Record, frozen=True):
    uuid: str
    at_ns: int
    utilization_pct: float | None = None
    memory_used_bytes: int | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    # Of: idle, application-clocks, power-cap, hardware-slowdown, sync-boost, software-thermal, hardware-thermal,
    # power-brake, display-clock.
    throttle_reasons: tuple[str, ...] | None = None
    pcie_tx_bytes_per_s: int | None = None
    pcie_rx_bytes_per_s: int | None = None
    processes: tuple[GpuProcess, ...] | None = None


class Xid(Record, frozen=True):
    uuid: str
    at_ns: int
    code: int
