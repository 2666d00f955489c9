"""How long copies take. The probes see only their sizes, and NVML does not count them as utilisation."""

from kubectl_gpudebug.records.totals import CopyTotals, Direction

# PCIe 4 with pinned memory, an early NVLink, and the GPU's own memory.
BYTES_PER_NS: dict[Direction, float] = {"HtoD": 25, "DtoH": 25, "PtoP": 100, "DtoD": 600, "HtoH": 1e9, "unknown": 600}
PAGEABLE_BYTES_PER_NS = 10.0
SLOWEST_FACTOR = 10  # a narrow or shared link, or peers that go through the host, can be this much slower


def usual_copy_ns(copy: CopyTotals) -> float:
    pageable = copy.host_memory == "pageable" and copy.direction in ("HtoD", "DtoH")
    return max(0, copy.size_bytes) / (PAGEABLE_BYTES_PER_NS if pageable else BYTES_PER_NS[copy.direction])
