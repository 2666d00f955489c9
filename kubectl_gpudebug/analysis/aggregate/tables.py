"""From a tally to the summary's tables, with what the probes could not see left unknown."""

from collections.abc import Mapping

from kubectl_gpudebug.analysis.aggregate.call_totals import CallTally, Count, Tally
from kubectl_gpudebug.analysis.aggregate.staging import corrected
from kubectl_gpudebug.analysis.model.summary import CallSummary, CopySummary, ErrorSummary, KernelSummary, Tables
from kubectl_gpudebug.records.apis import SIZED_OPERATIONS
from kubectl_gpudebug.records.totals import bucket_bounds_ns
from kubectl_gpudebug.records.trace import TraceStart


def tabulate(tally: Tally, span_ns: int, start: TraceStart | None) -> Tables:
    """Rates are for a span of `span_ns`, with the calls that its untraced part is thought to have held."""
    time = tally.coverage.counted
    never_traced = time.present_ns and not time.traced_ns and not tally.calls
    if start is None or start.attach_method == "none" or never_traced:
        return Tables()
    # A single process can be denied return probes too, and then none of its calls has a duration or a code.
    entry_only = tally.calls and not any(row.histogram or row.errors for row in tally.calls.values())
    returns_seen = start.return_probes and not entry_only
    sized = ("copy", "memset") if start.attach_method == "profiler" else SIZED_OPERATIONS

    def per_s(count: Count) -> float | None:
        return round((count.observed + count.unseen) * 1e9 / span_ns, 3) if span_ns else None

    sampled = {api.name for api, row in tally.calls.items() if 0 < row.histogram.total() < row.count.observed}

    def estimate(count: Count, *, of_sample: bool = False) -> int | None:
        return count.observed + round(count.unseen) if time.untraced_ns or of_sample else None

    def bounds(count: Count) -> tuple[int, int] | None:
        if not (tally.has_range and time.untraced_ns):
            return None
        return count.observed + round(count.least_unseen), count.observed + round(count.most_unseen)

    calls = (
        CallSummary(
            api=api.name,
            operation=api.operation,
            count=row.count.observed,
            errors=row.errors if returns_seen and (row.histogram or row.errors) else None,
            captured=row.captured,
            bytes=row.size_bytes if api.operation in sized else None,
            per_s=per_s(row.count),
            total_ns=_total_ns(row),
            p50_ns=percentile_ns(row.histogram, 50),
            p99_ns=percentile_ns(row.histogram, 99),
            estimated_count=estimate(row.count),
            estimated_count_range=bounds(row.count),
            timed_count=min(row.histogram.total(), row.count.observed),
        )
        for api, row in tally.calls.items()
    )
    kernels = (
        KernelSummary(
            name=kernel.name,
            named=kernel.named,
            count=row.count.observed,
            captured=row.captured,
            per_s=per_s(row.count),
            estimated_count=estimate(row.count),
            estimated_count_range=bounds(row.count),
            gpu_ns=row.gpu_ns,
        )
        for kernel, row in tally.kernels.items()
    )
    copies = (
        CopySummary(
            direction=direction,
            count=row.count.observed,
            bytes=row.size_bytes.observed,
            failed_bytes=row.failed_bytes if returns_seen else None,
            per_s=per_s(row.count),
            bytes_per_s=per_s(row.size_bytes),
            inferred_direction_count=row.inferred,
            inferred_pinned_bytes=row.bytes_by_memory["pinned"],
            inferred_pageable_bytes=row.bytes_by_memory["pageable"],
            inferred_managed_bytes=row.bytes_by_memory["managed"],
            estimated_count=estimate(row.count),
            estimated_bytes=estimate(row.size_bytes),
            estimated_count_range=bounds(row.count),
        )
        for direction, row in tally.copies.items()
    )
    errors = (
        ErrorSummary(
            api=api,
            code=code,
            name=name,
            count=count.observed,
            estimated_count=estimate(count, of_sample=api in sampled),
            estimated_count_range=None if api in sampled else bounds(count),
        )
        for (api, code, name), count in tally.errors.items()
    )
    call_rows = tuple(sorted(calls, key=lambda row: (-row.count, row.api)))
    if start.attach_method != "profiler":  # which is told the kind of memory by the driver
        copies = (corrected(copy, call_rows) for copy in copies)
    return Tables(
        calls=call_rows,
        kernels=tuple(sorted(kernels, key=lambda row: (-(row.gpu_ns or 0), -row.count, row.name))),
        copies=tuple(sorted(copies, key=lambda row: (-row.bytes, row.direction))),
        errors=tuple(sorted(errors, key=lambda row: (-row.count, row.name, row.api))) if returns_seen else None,
    )


def _total_ns(row: CallTally) -> int | None:
    """The calls that were not timed are taken to be like those that were."""
    timed = row.histogram.total()
    return row.total_ns * max(timed, row.count.observed) // timed if timed else None


def percentile_ns(histogram: Mapping[int, int], percent: int) -> int | None:
    """The middle of the bucket that holds the call of that rank, which is within 1/16 of its duration."""
    wanted = sum(histogram.values()) * percent
    seen = 0
    for bucket in sorted(histogram):
        seen += histogram[bucket] * 100
        if seen >= wanted > 0:
            low, high = bucket_bounds_ns(bucket)
            return (low + high) // 2
    return None
