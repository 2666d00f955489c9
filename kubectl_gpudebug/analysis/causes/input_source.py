"""What a starved job's loader is held up by, as far as the host's figures tell."""

from typing import Literal

from kubectl_gpudebug.analysis.model.host import HostSummary, ProcessHost

Source = Literal["CPU", "disk", "network"]

LEAST_BYTES_PER_S = 1 << 20
SATURATED_CORES = 0.8  # for each loader
SHM_FULL_SHARE = 0.8


def source_of(host: HostSummary, process: ProcessHost, stall_pct: float) -> Source | None:
    if any(thread.usual_state == "disk" for thread in process.threads):
        return "disk"
    cores = (process.workers_cpu_cores or 0) / process.workers if process.workers else process.cpu_used_cores or 0
    if cores >= SATURATED_CORES:
        return "CPU"
    disk, network = host.disk_read_bytes_per_s or 0, downloaded_bytes_per_s(host)
    if max(disk, network) >= LEAST_BYTES_PER_S:
        return "disk" if disk > network else "network"
    return "CPU" if cores + (host.run_queue_cores or 0) >= stall_pct / 200 and cores >= stall_pct / 500 else None


def downloaded_bytes_per_s(host: HostSummary) -> float:
    """Collectives send as much as they receive, and the node's traffic is not the pod's."""
    if host.host_network:
        return 0.0
    return max(0.0, (host.network_received_bytes_per_s or 0) - (host.network_sent_bytes_per_s or 0))


def shm_is_full(host: HostSummary) -> bool:
    return bool(host.shm_total_bytes) and (host.shm_used_bytes or 0) >= SHM_FULL_SHARE * (host.shm_total_bytes or 0)
