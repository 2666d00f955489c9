"""Memory that is pinned in place looks pageable, so only the time in its copies can tell."""

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import TraceStart
from tests.unit import queued_job
from tests.unit.queued_job import MB, UPLOAD


def traced(api, call_ns):
    """Uploads of 100 MB that look pageable, made by `api` in that time each."""

    def timed(call):
        if call.api != UPLOAD:
            return call
        return replace(call, size_bytes=call.count * 100 * MB, total_ns=call.count * call_ns)

    def rewritten(record):
        if isinstance(record, TraceStart):
            upload = Api(api, "copy", "driver")
            return replace(record, apis=tuple(upload if at == UPLOAD else each for at, each in enumerate(record.apis)))
        if isinstance(record, Interval):
            processes = (replace(each, calls=tuple(map(timed, each.calls))) for each in record.processes)
            return replace(record, processes=tuple(processes))
        return record

    job = queued_job.Job(queued_job.training(upload_mb=100, speed=8, pageable=True))
    summary = summarize(map(rewritten, queued_job.records(job)))
    return summary.copies[0], next((each for each in summary.findings if each.id == "pageable-copies"), None)


def test_an_asynchronous_copy_that_returns_at_once_was_of_pinned_memory():
    copies, finding = traced("cuMemcpyHtoDAsync", 6000)

    assert (copies.inferred_pinned_bytes, copies.inferred_pageable_bytes, finding) == (copies.bytes, 0, None)


def test_an_asynchronous_copy_that_blocks_was_of_pageable_memory():
    copies, finding = traced("cuMemcpyHtoDAsync", 12_500_000)

    assert (copies.inferred_pageable_bytes, finding.cause) == (copies.bytes, "pageable-memory")
    assert finding.title.startswith("Copies of unpinned memory")


@pytest.mark.parametrize(("api", "call_ns"), [("cuMemcpyHtoD", 12_500_000), ("cuMemcpyHtoDAsync", 0)])
def test_a_call_that_always_blocks_or_was_not_timed_leaves_it_uncertain(api, call_ns):
    _, finding = traced(api, call_ns)

    assert finding.title.startswith("Copies of memory that may be unpinned")
    assert (finding.cause, "cudaHostRegister" in finding.fix) == (None, True)
