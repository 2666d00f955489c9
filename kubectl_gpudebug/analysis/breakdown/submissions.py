"""One process's calls, with none missing, reduced to what they did to the GPU's queue."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from kubectl_gpudebug.analysis.aggregate.gpu_time import CALLS_BEFORE_UPLOAD
from kubectl_gpudebug.analysis.breakdown.kernel_lengths import GRAPH_WORK, MEMSET_WORK, Families, kernel_works
from kubectl_gpudebug.analysis.catalog.cuda_functions import Function, function_named
from kubectl_gpudebug.analysis.catalog.link_speeds import BYTES_PER_NS, SLOWEST_BYTES_PER_NS
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.events import DIRECTIONS, GAP_NS, Event, EventFlag

WAIT_NS = 200_000  # a sync or a copy that takes longer was waiting for the GPU
_MERGE_NS = 300_000  # launches this close together count as one, which makes the model several times faster
_INSTANT_COPY_NS = 10_000
_SUBJECT, _STREAM, _API = map(Event._fields.index, ("subject", "stream", "api"))
_SHAPE = slice(Event._fields.index("grid_x"), Event._fields.index("block_z") + 1)
_UPLOADS = {DIRECTIONS.index("HtoD"), DIRECTIONS.index("unknown")}
_ON_HOST = _UPLOADS | {DIRECTIONS.index("DtoH")}
_COPY_BYTES_PER_NS = {index: BYTES_PER_NS[direction] for index, direction in enumerate(DIRECTIONS)}


class Submission(NamedTuple):
    at_ns: int
    gap_ns: int  # the gap that ends here, or 0
    work: float  # in usual kernels
    copy_ns: float
    busy_until_ns: int  # the host waited until then, or 0
    drains: bool  # all that was queued before is done when the call returns


@dataclass(frozen=True)
class Stretch:
    submissions: list[Submission]
    uploads_bytes: list[int]  # for each gap, the largest upload just after it
    calls: int
    places: dict[tuple[int, int], list[int]]  # for each distinct call, where it comes
    uploads: set[tuple[int, int]]  # which of those calls are uploads

    @property
    def duration_ns(self) -> int:
        return self.submissions[-1].at_ns - self.submissions[0].at_ns

    @property
    def gap_ns(self) -> int:
        return sum(submission.gap_ns for submission in self.submissions)


def read_stretch(events: list[tuple[int, ...]], apis: Sequence[Api], process: int, families: Families) -> Stretch:
    """`events` are plain tuples in the order of `Event`, which take a third of the time to make."""
    events.sort()
    operations = {index: api.operation for index, api in enumerate(apis)}
    functions = [function_named(api.name) for api in apis]
    launched = Counter(event[_STREAM] for event in events if operations.get(event[_API]) in ("launch", "graph"))
    main_stream = max(launched, key=launched.__getitem__, default=0)
    launches = (event for event in events if operations.get(event[_API]) == "launch")
    works = kernel_works(Counter((event[_SUBJECT], prod(event[_SHAPE])) for event in launches), process, families)
    captured = int(EventFlag.CAPTURED)
    submissions: list[Submission] = []
    uploads_bytes: list[int] = []
    places: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    at_ns, gap_ns, work, copy_ns, busy_until_ns, drains = events[0][0], 0, 0.0, 0.0, 0, False
    uploads: set[tuple[int, int]] = set()
    gap_place, last_queued = -CALLS_BEFORE_UPLOAD, 0

    for place, event in enumerate(events):
        start_ns, call_ns, subject, stream, _, gap_us, _, gx, gy, gz, bx, by, bz, api, _, code, direction, flags = event
        operation = "other" if code or flags & captured else operations.get(api)
        waits = operation in ("sync", "copy", "free") and _waits(operation, functions[api], direction, call_ns)
        if waits or start_ns - at_ns > _MERGE_NS:
            submissions.append(Submission(at_ns, gap_ns, work, copy_ns, busy_until_ns, drains))
            gap_ns = min(gap_us * 1000, start_ns - at_ns)
            at_ns, work, copy_ns, busy_until_ns, drains = start_ns, 0.0, 0.0, 0, False
            if gap_ns >= GAP_NS:
                uploads_bytes.append(0)
                gap_place = place
            else:
                gap_ns = 0
        places[api, subject].append(place)

        if operation == "launch":
            work += works[subject, gx * gy * gz * bx * by * bz]
        elif operation == "graph":
            work += GRAPH_WORK
        elif operation == "memset":
            work += MEMSET_WORK
        elif operation == "copy":
            copy_ns += 0 if waits else subject / _COPY_BYTES_PER_NS.get(direction, BYTES_PER_NS["unknown"])
            if direction in _UPLOADS:
                uploads.add((api, subject))
                if place - gap_place < CALLS_BEFORE_UPLOAD:
                    uploads_bytes[-1] = max(uploads_bytes[-1], subject)
        if work or copy_ns > _INSTANT_COPY_NS:
            last_queued = len(submissions)
        if waits:
            busy_until_ns = start_ns + call_ns if call_ns > WAIT_NS else 0
            own_ns = subject / SLOWEST_BYTES_PER_NS["HtoD"] if operation == "copy" else 0
            if call_ns > WAIT_NS + own_ns:
                # Nothing was queued since, so the GPU was busy all through whatever lay between.
                submissions[last_queued] = submissions[last_queued]._replace(busy_until_ns=busy_until_ns)
            drains = _drains(functions[api], on_main_stream=stream == main_stream)

    submissions.append(Submission(at_ns, gap_ns, work, copy_ns, busy_until_ns, drains))
    submissions.append(Submission(max(event[0] + event[1] for event in events), 0, 0.0, 0.0, 0, False))
    return Stretch(submissions, uploads_bytes, len(events), places, uploads)


def _waits(operation: str | None, function: Function, direction: int, call_ns: int) -> bool:
    if operation == "copy":
        return direction in _ON_HOST and (call_ns > WAIT_NS or not function.queued)
    return operation == "sync" or (call_ns > WAIT_NS and function.waits_for == "device")


def _drains(function: Function, on_main_stream: bool) -> bool:
    """An event may lie anywhere in the queue, and another stream says nothing about the one that does the work."""
    return function.waits_for == "device" or (on_main_stream and function.waits_for == "stream")
