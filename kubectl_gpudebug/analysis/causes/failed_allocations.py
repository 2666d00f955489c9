"""Allocations that failed for want of memory."""

from dataclasses import dataclass

from kubectl_gpudebug.analysis.catalog.cuda_errors import classify
from kubectl_gpudebug.analysis.catalog.cuda_functions import function_named
from kubectl_gpudebug.analysis.model.summary import ProcessSummary, Summary

REPEATED_FAILURES = 3  # a library that probes for workspace fails once or twice and then asks for less


@dataclass(frozen=True)
class Shortage:
    failures: int
    retried: bool  # as many allocations succeeded, as when an allocator empties its cache and asks again
    on_host: bool  # it is pinned host memory that ran out


def shortage(source: Summary | ProcessSummary) -> Shortage:
    failed = [error for error in source.errors or () if classify(error) == "out-of-memory"]
    failures = sum(error.count for error in failed)
    apis = {error.api for error in failed}
    calls = [call for call in source.calls or () if call.api in apis and call.operation == "alloc"]
    successes = sum(call.count - (call.errors or 0) for call in calls)
    return Shortage(failures, successes >= failures, bool(apis) and all(function_named(api).on_host for api in apis))
