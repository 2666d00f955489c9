"""DCGM's counters in words, and the findings that each bears on. They are evidence only: they raise no finding."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gpudebug.analysis.model.finding import Finding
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


class _Topic(NamedTuple):
    words: Callable[[GpuCounters], list[str]]
    findings: tuple[str, ...]


_UNDERUSED = ("input-starved", "launch-bound", "sync-bound", "under-loaded", "idle", "hung")
_TOPICS = (
    _Topic(activity, (*_UNDERUSED, "clock-throttled", "shared-gpu", "suspected-mining")),
    _Topic(link, ("transfer-bound", "pageable-copies", "d2h-spike")),
    _Topic(faults, ("cuda-errors", "hung", "pod-failed")),
)


def with_counters(findings: Iterable[Finding], counters: HardwareCounters | None) -> Iterator[Finding]:
    for finding in findings:
        topics = [topic for topic in _TOPICS if finding.id in topic.findings]
        lines = [
            f"DCGM's last sample of {label(gpu)}{', which is shared' if gpu.shared else ''}: {', '.join(parts)}"
            for gpu in (counters.gpus if counters else ())
            if (parts := [part for topic in topics for part in topic.words(gpu)])
        ]
        yield replace(finding, evidence=(*finding.evidence, *lines[:_GPUS_CITED]))
