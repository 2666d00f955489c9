"""A job's ranks, grouped by behaviour and stack."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median

import msgspec

from kubectl_gpudebug.analysis.causes.ranks import Rank
from kubectl_gpudebug.analysis.job.missing_ranks import has_exited, is_lost
from kubectl_gpudebug.analysis.job.roster import Member
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.rules.faults.collective_wait import Wait

# The oddest first. A pod with no rank to show is a group by its own state.
BEHAVIOURS = (
    *("crashed", "exited", "pending", "terminating", "stopped", "stalling", "unreachable", "no-cuda", "unknown"),
    *("blocked", "waiting", "working", "finished"),
)


class Group(msgspec.Struct, frozen=True, kw_only=True):
    """The figures are medians over its ranks."""

    behaviour: str
    place: str | None
    finding: str | None  # the first warning of its pods
    size: int  # processes; 0 for pods in which none was seen
    ranks: tuple[int, ...]
    pods: tuple[str, ...]
    nodes: tuple[str, ...]
    gpu_busy_pct: float | None
    in_cuda_pct: float | None
    collectives_per_s: float | None


def group(pods: Iterable[tuple[Member, Summary, Sequence[Rank]]], wait: Wait | None) -> tuple[Group, ...]:
    roles = {id(rank): "waiting" for rank in wait.waiters} if wait else {}
    roles |= {id(rank): "stalling" for rank in wait.stragglers} if wait else {}
    found: dict[tuple[str, str | None, str | None], list[tuple[Member, Rank | None]]] = defaultdict(list)
    for member, summary, ranks in pods:
        finding = next((each.id for each in summary.findings if each.severity != "info"), None)
        for rank in ranks:
            behaviour = roles.get(id(rank), rank.activity) if rank.activity == "working" else rank.activity
            # Where a rank that makes progress happens to be says nothing.
            place = None if behaviour in ("working", "waiting") else rank.place
            found[behaviour, place, finding].append((member, rank))
        if not ranks:
            found[_state(member, summary), None, finding].append((member, None))
    groups = (_group(*key, members) for key, members in found.items())
    return tuple(sorted(groups, key=lambda each: (BEHAVIOURS.index(each.behaviour), each.size, each.pods)))


def _state(member: Member, summary: Summary) -> str:
    if member.state != "running":
        return member.state
    return "unreachable" if is_lost(summary) else "exited" if has_exited(summary) else "no-cuda"


def _group(
    behaviour: str, place: str | None, finding: str | None, members: Sequence[tuple[Member, Rank | None]]
) -> Group:
    ranks = [rank for _, rank in members if rank]
    return Group(
        behaviour=behaviour,
        place=place,
        finding=finding,
        size=len(ranks),
        ranks=tuple(sorted(rank.number for rank in ranks if rank.number is not None)),
        pods=tuple(dict.fromkeys(member.pod for member, _ in members)),
        nodes=tuple(dict.fromkeys(member.node for member, _ in members if member.node)),
        gpu_busy_pct=_median(rank.gpu_busy_pct for rank in ranks),
        in_cuda_pct=_median(rank.in_cuda_pct for rank in ranks),
        collectives_per_s=_median(rank.collectives_per_s for rank in ranks if rank.activity != "unknown"),
    )


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(median(known), 1) if known else None
