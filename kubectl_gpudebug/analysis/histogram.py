"""Percentiles from the probes' histograms of durations."""

from collections.abc import Mapping

from kubectl_gpudebug.records.totals import BUCKETS_PER_DOUBLING, bucket_bounds_ns

BUCKETS = range(64 * BUCKETS_PER_DOUBLING)
"""Enough for any 64-bit duration."""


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
