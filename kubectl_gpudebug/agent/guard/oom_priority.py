"""Makes the agent the OOM killer's choice even against a workload that fills the pod.

The kernel kills the process with the largest resident size plus oom_score_adj, in thousandths of the limit. A
Burstable workload's adjustment can be 999, so our 1000 alone loses to its size. But a page counts as resident once
for each mapping of it: mapping one small block over and over makes us look as large as the limit, at the price of
the page tables, which is 1/512 of that.
"""

import mmap
import os

from kubectl_gpudebug.agent.libc import create_memory_file, map_for_good

LARGEST_LIMIT_BYTES = 8 << 30
"""Beyond this the page tables would weigh too much, and the memory kept free is several times what the agent holds."""

_BLOCK_BYTES = 2 << 20


def look_as_large_as(limit_bytes: int) -> None:
    """Lasts as long as the process. Raises OSError."""
    if limit_bytes > LARGEST_LIMIT_BYTES:
        return
    block = create_memory_file("oom-priority")
    try:
        os.write(block, bytes(_BLOCK_BYTES))
        for _ in range(limit_bytes // _BLOCK_BYTES + 1):
            map_for_good(block, _BLOCK_BYTES, mmap.PROT_READ, mmap.MAP_SHARED | mmap.MAP_POPULATE)
    finally:
        os.close(block)
