"""A profile as the records that tracing its job live would have given: the calls, and NVML's coarse utilisation."""

import math
from collections import Counter, defaultdict
from itertools import groupby

from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS
from kubectl_gpudebug.profiles.process_records import ProcessRecords, copy_route
from kubectl_gpudebug.profiles.profile import NO_WORK
from kubectl_gpudebug.records.events import DIRECTIONS, EVENT, GAP_NS, EventBatch
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.profile import WorkKind
from kubectl_gpudebug.records.totals import CallTotals, CopyTotals, Interval, KernelTotals, ProcessTotals, ThreadTotals
from kubectl_gpudebug.records.trace import KernelName, Process, Target, TraceEnd, TraceStart

LEAST_NS = 6_000_000_000  # a shorter profile is repeated
INTERVAL_NS = 500_000_000
NVML_PERIODS = 3  # in an interval

_THREAD_FIELD = {"copy": "copy_ns", "sync": "sync_ns", "alloc": "memory_ns", "free": "memory_ns"}


def live_records(rank):
    profile, reader = rank.profile, ProcessRecords(rank, 1, 0)
    lap_ns = profile.duration_ns
    laps = math.ceil(LEAST_NS / lap_ns)
    end_ns = laps * lap_ns
    batch = next(each for each in reader.interval(0, lap_ns, last=True)[0] if isinstance(each, EventBatch))
    lap = list(batch)
    lap[0] = lap[0]._replace(gap_us=(lap_ns - lap[-1].start_ns - lap[-1].duration_ns) // 1000)
    calls = (event._replace(start_ns=event.start_ns + number * lap_ns) for number in range(laps) for event in lap)
    returned = {number: list(each) for number, each in groupby(calls, lambda call: _interval_of(call, end_ns))}
    long = [call for each in returned.values() for call in each if call.duration_ns > INTERVAL_NS // 100]
    busy_ns = _kernel_time(profile, laps)
    gaps_ns = defaultdict(list)  # the probes count a gap when the next call begins, and the call when it returns
    for call in (call for each in returned.values() for call in each if call.gap_us * 1000 >= GAP_NS):
        gaps_ns[call.start_ns // INTERVAL_NS].append(call.gap_us * 1000)

    yield Target(pid=1)
    yield Process(1, 1, 0, "python job.py", profile.rank)
    yield TraceStart(0, 0, "", "", "", "multi", True, APIS)
    yield from (fact for fact in reader.facts() if isinstance(fact, KernelName))
    for number, start_ns in enumerate(range(0, end_ns, INTERVAL_NS)):
        until_ns, events = min(end_ns, start_ns + INTERVAL_NS), returned.get(number, [])
        yield EventBatch(b"".join(EVENT.pack(*event) for event in events))
        for period in range(NVML_PERIODS * number, NVML_PERIODS * (number + 1)):
            if (length_ns := min(end_ns, _edge_ns(period + 1)) - _edge_ns(period)) > INTERVAL_NS / NVML_PERIODS / 2:
                yield GpuSample("GPU", _edge_ns(period), round(100 * busy_ns[period] / length_ns))
        waiting = [call for call in long if call.start_ns < until_ns <= call.start_ns + call.duration_ns < end_ns]
        yield Interval(start_ns, until_ns, (_totals(profile, events, waiting, gaps_ns[number], start_ns, until_ns),))
    yield TraceEnd("duration")


def _interval_of(call, end_ns):
    return min(call.start_ns + call.duration_ns, end_ns - 1) // INTERVAL_NS


def _edge_ns(period):
    return period * INTERVAL_NS // NVML_PERIODS


def _kernel_time(profile, laps):
    """In each of NVML's periods. It does not count copies."""
    spans, work = [], profile.work
    for start_ns, duration_ns, what in zip(work.start_ns, work.duration_ns, work.what, strict=True):
        if profile.kinds[what].kind <= WorkKind.NCCL and start_ns + duration_ns > 0:
            if spans and start_ns <= spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], start_ns + duration_ns)
            else:
                spans.append([max(0, start_ns), start_ns + duration_ns])
    busy_ns, period = Counter(), 0
    for offset_ns in range(0, laps * profile.duration_ns, profile.duration_ns):
        for start_ns, end_ns in spans:
            start_ns, end_ns = start_ns + offset_ns, end_ns + offset_ns
            while (edge_ns := _edge_ns(period + 1)) < end_ns:
                busy_ns[period] += max(0, edge_ns - start_ns)
                start_ns, period = max(start_ns, edge_ns), period + 1
            busy_ns[period] += end_ns - start_ns
    return busy_ns


def _totals(profile, events, waiting, gaps_ns, start_ns, end_ns):
    counts, spent_ns, kernels, copies, copied = Counter(), Counter(), Counter(), Counter(), Counter()
    threads = defaultdict(Counter)
    for event in events:
        operation = APIS[event.api].operation
        counts[event.api] += 1
        spent_ns[event.api] += event.duration_ns
        threads[event.tid]["calls"] += 1
        threads[event.tid][_THREAD_FIELD.get(operation, "launch_ns")] += event.duration_ns
        if operation == "launch":
            kernels[event.subject] += 1
        elif operation == "copy" and (work := profile.calls.work[event.sequence]) != NO_WORK:
            route = DIRECTIONS[event.direction], copy_route(profile.kinds[profile.work.what[work]].name)[1]
            copies[route] += 1
            copied[route] += event.subject
    for call in waiting:
        threads[call.tid].update(waiting_in=call.api, waiting_ns=end_ns - call.start_ns)
    return ProcessTotals(
        1,
        end_ns - start_ns,
        end_ns - start_ns,
        calls=tuple(CallTotals(api, count, spent_ns[api], ((80, count),)) for api, count in counts.items()),
        kernels=tuple(KernelTotals(*each) for each in kernels.items()),
        copies=tuple(CopyTotals(key[0], count, copied[key], host_memory=key[1]) for key, count in copies.items()),
        threads=tuple(ThreadTotals(tid, **fields) for tid, fields in threads.items()),
        gap_count=len(gaps_ns),
        gap_ns=sum(gaps_ns),
    )
