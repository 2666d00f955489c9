"""How long copies take. The probes see only their sizes, and NVML does not count them as utilisation."""

from kubectl_gpudebug.records.totals import CopyTotals, Direction

# PCIe 4 with pinned memory, an early NVLink, and the GPU's own memory.
BYTES_PER_NS: dict[Direction, float] = {"HtoD": 25, "DtoH": 25, "PtoP": 100, "DtoD": 600, "HtoH": 1e9, "unknown": 600}
PAGEABLE_BYTES_PER_NS = 10.0
# A narrow or shared link, peers that go through the host, and a small GPU.
SLOWEST_BYTES_PER_NS = BYTES_PER_NS | {"HtoD": 2.5, "DtoH": 2.5, "PtoP": 5, "DtoD": 150, "unknown": 150}


def usual_ns(direction: Direction, size_bytes: int, pageable_bytes: int) -> float:
    staged_bytes = pageable_bytes if direction in ("HtoD", "DtoH") else 0
    return staged_bytes / PAGEABLE_BYTES_PER_NS + (size_bytes - staged_bytes) / BYTES_PER_NS[direction]


def usual_copy_ns(copy: CopyTotals) -> float:
    size_bytes = max(0, copy.size_bytes)
    return usual_ns(copy.direction, size_bytes, size_bytes if copy.host_memory == "pageable" else 0)


def slowest_copy_ns(copy: CopyTotals) -> float:
    return max(0, copy.size_bytes) / SLOWEST_BYTES_PER_NS[copy.direction]
