"""How each process's stalled time divides among causes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.processes import TracedProcess
from kubectl_gpudebug.analysis.aggregate.stacks.looks import Look
from kubectl_gpudebug.analysis.aggregate.stacks.places import Places, Sources
from kubectl_gpudebug.analysis.catalog.user_code import users_frames
from kubectl_gpudebug.analysis.causes.stalls.awaited import holder_of_the_gil, takes_results, usual, waited_for
from kubectl_gpudebug.analysis.causes.stalls.judge import PHASES, Judge, Judged, disk_bytes_per_s, gil_holder
from kubectl_gpudebug.analysis.model.stacks import Awaited, Site, Stack, StallCause, StallKind
from kubectl_gpudebug.analysis.model.time_split import ProcessPace
from kubectl_gpudebug.records.stacks import Frame

LEAST_STALL_PCT = 2.0
ENOUGH_LOOKS = 20
_MOST_POOLED_LOOKS = 200
_LONGEST_SHARED_STALL_NS = 1_000_000_000  # a rank's few samples may show only one of many shorter stalls
_ALIKE_FACTOR = 2.0
_SAMPLING_SLACK = 1.25
_WAITS: tuple[StallKind, ...] = ("lock", "blocking-call")
_WAITING = ("lock", "pipe", "socket", "events")


@dataclass(frozen=True)
class _Seen:
    judge: Judge
    stalls: list[Judged]
    looks: Sequence[Look]
    workers: Sequence[Look]
    command: str | None
    stall_pct: float


def stall_causes(
    processes: Mapping[int, TracedProcess], paces: Mapping[int, ProcessPace], sources: Sources
) -> dict[int, tuple[StallCause, ...]]:
    """By process, the largest share first."""
    seen = {id: each for id, pace in paces.items() if (each := _see(processes[id], pace, sources))}
    causes = {id: _causes(list(_pooled(own, seen.values())), sources) for id, own in seen.items()}
    return {id: tuple(sorted(each, key=lambda cause: -cause.share_pct)) for id, each in causes.items()}


def _see(process: TracedProcess, pace: ProcessPace, sources: Sources) -> _Seen | None:
    stall_pct = pace.time.host_stall_pct or pace.least_stall_pct or 0
    if not (process.stacks and process.time.calls) or stall_pct < LEAST_STALL_PCT:
        return None
    looks = process.stacks.looks.kept
    judge = Judge(looks, sources, process.time.copied_bytes, fed=bool(pace.upload_after_stall_bytes))
    stalled = [look for look in looks if look.kind == "stall"]
    if not pace.time.measured:
        stalled = _while_idle(stalled, sum(look.weight_ns for look in looks) * stall_pct / 100 * _SAMPLING_SLACK)
    command = process.details.command if process.details else None
    return _Seen(judge, judge.judge_all(stalled), looks, process.stacks.worker_looks.kept, command, stall_pct)


def _while_idle(stalled: Sequence[Look], idle_ns: float) -> list[Look]:
    """Queued work hides the start of a gap. Where gaps outlast the idle time, the looks nearest a start are dropped."""
    hidden, excess_ns = set(), sum(look.weight_ns for look in stalled) - idle_ns
    depths_ns = {look: look.at_ns - look.gap.start_ns for look in stalled if look.gap and not look.gap.drained}
    for look in sorted(depths_ns, key=depths_ns.__getitem__):
        if (excess_ns := excess_ns - look.weight_ns) < 0:
            break
        hidden.add(look)
    return [look for look in stalled if look not in hidden]


def _pooled(own: _Seen, everyone: Iterable[_Seen]) -> Iterator[_Seen]:
    """Eight ranks get an eighth of the samples each. Those that run one command and stall alike share theirs."""
    yield own
    count = len(own.stalls)
    for other in everyone if count < ENOUGH_LOOKS and own.command else ():
        alike = own.stall_pct / _ALIKE_FACTOR <= other.stall_pct <= own.stall_pct * _ALIKE_FACTOR
        if other is not own and other.command == own.command and alike and count < _MOST_POOLED_LOOKS:
            count += len(other.stalls)
            yield other


def _causes(pool: Sequence[_Seen], sources: Sources) -> Iterator[StallCause]:
    stalls = [each for seen in pool for each in seen.stalls]
    working = [look for seen in pool for look in seen.looks if look.kind != "stall"]
    workers = [look for seen in pool for look in seen.workers]
    groups: defaultdict[StallKind | None, list[Judged]] = defaultdict(list)
    for each in stalls:
        groups[each.cause].append(each)

    def awaited_in(cause: StallKind | None) -> Awaited | None:
        if cause == "gil":
            return holder_of_the_gil((each.look for each in groups[cause]), sources)
        waits = [each.look for each in groups[cause] if _waits_for_others(each)]
        return waited_for(waits, working, workers, sources) if 2 * len(waits) > len(groups[cause]) else None

    for wait in _WAITS:
        shown = awaited_in(wait) if wait in groups else None
        if shown and (cause := _cause_behind(shown, groups[wait], pool[0].judge)):
            groups[cause] += groups.pop(wait)

    whole_ns = sum(each.look.weight_ns for each in stalls)
    for cause, group in groups.items():
        looks = [each.look for each in group]
        read, written = disk_bytes_per_s(looks)
        times, typical_ns = max(_times(cause, seen, set(looks)) for seen in pool), _typical_ns(looks)
        yield StallCause(
            cause=cause,
            share_pct=round(100 * sum(look.weight_ns for look in looks) / whole_ns, 1),
            samples=len(group),
            typical_ns=typical_ns,
            recurs=times > 1 or (len(pool) > 1 and typical_ns < _LONGEST_SHARED_STALL_NS),
            times=times,
            state=usual(each.state for each in group),
            sites=_sites(group, sources),
            awaited=awaited_in(cause) if cause else None,
            read_bytes_per_s=read,
            written_bytes_per_s=written,
            _stacks=_stacks(cause, looks),
            _idle_share=_idle_share(looks, typical_ns, pool),
        )


def _cause_behind(awaited: Awaited, waits: Sequence[Judged], judge: Judge) -> StallKind | None:
    """A wait for a thread or a pool is put down to what that does."""
    if found := judge.by_stack(awaited.sites[0].stack):
        return "loader" if found[0] == "tokenizer" else found[0]
    if not takes_results(waits[0].stack):
        return None
    # Results that are uploaded, and were not made from anything read back, are the job's input.
    if judge.uploads_new_data:
        return "loader"
    return "host-work" if awaited.state == "running" else None


def _waits_for_others(judged: Judged) -> bool:
    """multiprocessing's pipes are sockets."""
    over_ipc = any("/multiprocess" in frame.file for frame in judged.stack[:4])
    return judged.state == "lock" or (over_ipc and judged.state in (None, *_WAITING))


def _sites(group: Sequence[Judged], sources: Sources) -> tuple[Site, ...]:
    """Under a framework, the call that shows the cause says more than the one that the user made."""
    signs: dict[Stack, Frame] = {
        each.stack: each.sign for each in group if each.sign and each.sign not in users_frames(each.stack)
    }
    sites = Places(each.stack for each in group).sites(sources)
    return tuple(
        replace(site, within=sign)
        if (sign := signs.get(site.stack)) in site.stack[: site.stack.index(site.frame)]
        and site.frame.file.startswith("/")
        else site
        for site in sites
    )


def _typical_ns(looks: Sequence[Look]) -> int:
    """The length of the gap that the middle of their time lies in."""
    lengths_ns = sorted((look.gap.length_ns, look.weight_ns) for look in looks if look.gap)
    sums_ns = list(accumulate(weight_ns for _, weight_ns in lengths_ns))
    return next(length for (length, _), sum_ns in zip(lengths_ns, sums_ns, strict=True) if 2 * sum_ns >= sums_ns[-1])


def _idle_share(looks: Sequence[Look], typical_ns: int, pool: Sequence[_Seen]) -> float:
    def in_such_gaps_ns(some: Iterable[Look]) -> int:
        shortest_ns, longest_ns = typical_ns / _ALIKE_FACTOR, typical_ns * _ALIKE_FACTOR
        return sum(look.weight_ns for look in some if look.gap and shortest_ns <= look.gap.length_ns <= longest_ns)

    stalled_ns = in_such_gaps_ns(look for seen in pool for look in seen.looks if look.kind == "stall")
    hidden = stalled_ns > in_such_gaps_ns(each.look for seen in pool for each in seen.stalls)
    return in_such_gaps_ns(looks) / stalled_ns / (_SAMPLING_SLACK if hidden else 1) if stalled_ns else 1.0


def _times(cause: StallKind | None, seen: _Seen, looks: set[Look]) -> int:
    """How often it was seen to happen. A phase, such as an evaluation, makes calls of its own between its stalls."""
    if cause not in PHASES:
        return len({look.gap for look in seen.looks if look in looks})
    gaps = {look.gap for look in looks}

    def is_in_the_phase(look: Look) -> bool:
        return look.gap in gaps or (seen.judge.by_stack(look.threads[0].frames) or (None,))[0] in PHASES

    runs = (run for inside, run in groupby(seen.looks, is_in_the_phase) if inside)
    return sum(not looks.isdisjoint(run) for run in runs)


def _stacks(cause: StallKind | None, looks: Iterable[Look]) -> tuple[tuple[Stack, int], ...]:
    """Of the thread that the time went to."""
    spent: Counter[Stack] = Counter()
    for look in looks:
        spent[((cause == "gil" and gil_holder(look)) or look.threads[0]).frames] += look.weight_ns
    return tuple(spent.items())
