"""DCGM's hardware counters for the target's GPUs. The client writes them, from one scrape of a dcgm-exporter."""

from kubectl_gpudebug.records.base import Fact, Part


class GpuCounters(Part, frozen=True):
    uuid: str  # of the whole GPU, even for a MIG slice
    index: int | None = None
    shared: bool = False  # other pods' work is in these figures
    engine_active_pct: float | None = None
    sm_active_pct: float | None = None
    tensor_active_pct: float | None = None
    dram_active_pct: float | None = None
    pcie_tx_bytes_per_s: float | None = None
    pcie_rx_bytes_per_s: float | None = None
    pcie_replays: int | None = None
    correctable_remapped_rows: int | None = None
    uncorrectable_remapped_rows: int | None = None
    row_remap_failure: int | None = None  # 1 if a row could not be remapped
    last_xid: int | None = None  # 0 if there has been none. DCGM does not say when it was


class HardwareCounters(Fact, frozen=True):
    """The exporter samples on a clock of its own, by default every 30 s, so these may predate the trace."""

    gpus: tuple[GpuCounters, ...] = ()
