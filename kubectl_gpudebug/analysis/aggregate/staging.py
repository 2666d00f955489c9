"""What the time in copy calls says of host memory that looks pageable.

Memory that cudaHostRegister has pinned in place keeps its ordinary mapping. But the calling thread itself moves every
byte of a pageable copy through the driver's buffer, while an asynchronous copy of pinned memory returns at once.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from kubectl_gpudebug.analysis.catalog.cuda_functions import function_named
from kubectl_gpudebug.analysis.model.summary import CallSummary, CopySummary

_FASTEST_STAGING_BYTES_PER_NS = 50  # well above what one thread copies
_LEAST_JUDGED_BYTES = 4 << 20  # on average: staging a smaller copy may take no longer than a slow call does


def staging(copy: CopySummary, calls: Iterable[CallSummary]) -> Literal["staged", "direct"] | None:
    """Of the bytes that look pageable. None where nothing tells, as with calls that wait for any kind of memory."""
    carriers = [
        call
        for call in calls
        if call.operation == "copy" and call.bytes and function_named(call.api).direction in (copy.direction, "unknown")
    ]
    looks_bytes = copy.inferred_pageable_bytes
    if not (looks_bytes and carriers and all(call.total_ns for call in carriers)):
        return None
    if _most_staged_bytes(carriers) < looks_bytes / 2:
        return "direct"
    queued = [call for call in carriers if function_named(call.api).queued]
    large = looks_bytes >= copy.count * _LEAST_JUDGED_BYTES
    mostly_queued = sum(call.bytes or 0 for call in carriers if call not in queued) < looks_bytes / 2
    return "staged" if large and mostly_queued and _most_staged_bytes(queued) >= looks_bytes else None


def corrected(copy: CopySummary, calls: Iterable[CallSummary]) -> CopySummary:
    """With the bytes that were not staged counted as pinned."""
    if copy.direction not in ("HtoD", "DtoH") or staging(copy, calls) != "direct":
        return copy
    pinned_bytes = copy.inferred_pinned_bytes + copy.inferred_pageable_bytes
    return replace(copy, inferred_pinned_bytes=pinned_bytes, inferred_pageable_bytes=0)


def _most_staged_bytes(calls: Iterable[CallSummary]) -> int:
    return sum(call.total_ns or 0 for call in calls) * _FASTEST_STAGING_BYTES_PER_NS
