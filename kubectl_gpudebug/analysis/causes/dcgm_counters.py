"""DCGM's counters in words. They are evidence only: they raise no finding."""

from collections.abc import Callable, Sequence

from kubectl_gpudebug.analysis.model.rule import CounterTopic
from kubectl_gpudebug.records.counters import GpuCounters, HardwareCounters
from kubectl_gpudebug.text import units

_GPUS_CITED = 2


def activity(gpu: GpuCounters) -> list[str]:
    shares = {
        "engine": gpu.engine_active_pct,
        "SMs": gpu.sm_active_pct,
        "tensor cores": gpu.tensor_active_pct,
        "DRAM": gpu.dram_active_pct,
    }
    return [f"{name} {units.percent(share)} active" for name, share in shares.items() if share is not None]


def link(gpu: GpuCounters) -> list[str]:
    rates = {"in": gpu.pcie_rx_bytes_per_s, "out": gpu.pcie_tx_bytes_per_s}
    parts = [f"PCIe {way} {units.throughput(rate)}" for way, rate in rates.items() if rate is not None]
    return parts + ([f"{units.counted(gpu.pcie_replays, 'PCIe replay')} in all"] if gpu.pcie_replays else [])


def faults(gpu: GpuCounters) -> list[str]:
    rows = {"uncorrectable": gpu.uncorrectable_remapped_rows, "correctable": gpu.correctable_remapped_rows}
    return [
        *([f"last Xid {gpu.last_xid} (time unknown)"] if gpu.last_xid else []),
        *(["a row could not be remapped"] if gpu.row_remap_failure else []),
        *(f"{units.counted(count, 'row')} remapped for {kind} errors" for kind, count in rows.items() if count),
    ]


def label(gpu: GpuCounters) -> str:
    return gpu.uuid if gpu.index is None else f"the node's GPU {gpu.index}"


_TOPICS: dict[CounterTopic, Callable[[GpuCounters], list[str]]] = {"activity": activity, "link": link, "faults": faults}


def counter_evidence(topics: Sequence[CounterTopic], counters: HardwareCounters | None) -> list[str]:
    return [
        f"DCGM's last sample of {label(gpu)}{', which is shared' if gpu.shared else ''}: {', '.join(parts)}"
        for gpu in (counters.gpus if counters else ())
        if (parts := [part for topic in topics for part in _TOPICS[topic](gpu)])
    ][:_GPUS_CITED]
