"""How long copies take. The probes see only their sizes, and NVML does not count them as utilisation."""

from kubectl_gpudebug.records.totals import CopyTotals, Direction

# PCIe 4 with pinned memory, an early NVLink, and the GPU's own memory.
BYTES_PER_NS: dict[Direction, float] = {"HtoD": 25, "DtoH": 25, "PtoP": 100, "DtoD": 600, "HtoH": 1e9, "unknown": 600}
PAGEABLE_BYTES_PER_NS = 10.0
# A narrow or shared link, peers that go through the host, and a small GPU.
SLOWEST_BYTES_PER_NS = BYTES_PER_NS | {"HtoD": 2.5, "DtoH": 2.5, "PtoP": 5, "DtoD": 150, "unknown": 150}


def usual_copy_ns(copy: CopyTotals) -> float:
    pageable = copy.host_memory == "pageable" and copy.direction in ("HtoD", "DtoH")
    return max(0, copy.size_bytes) / (PAGEABLE_BYTES_PER_NS if pageable else BYTES_PER_NS[copy.direction])


def slowest_copy_ns(copy: CopyTotals) -> float:
    return max(0, copy.size_bytes) / SLOWEST_BYTES_PER_NS[copy.direction]
