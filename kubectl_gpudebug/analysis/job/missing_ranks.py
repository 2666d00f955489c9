"""The pods and ranks of a job that are not there, or could not be reached."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from kubectl_gpudebug.analysis.causes.ranks import Rank, ranges
from kubectl_gpudebug.analysis.job.roster import Member, Roster
from kubectl_gpudebug.analysis.model.finding import Finding, Severity, Subject
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.units import listed

MISSING = "rank-missing"
UNREACHABLE = "rank-unreachable"

_NOT_RUNNING: dict[str, tuple[Severity, str, str]] = {
    "crashed": ("critical", "crashed", "logs"),
    "pending": ("warning", "not started", "describe pod"),
    "terminating": ("warning", "been deleted", "describe pod"),
}
_LOST = ("not-traced", "connection-lost", "agent-failed", "memory-headroom", "cpu-quota")
_REASONS_AT_MOST = 3
_GAP_AT_MOST = 4096  # RANK is the target's word


def on_node(member: Member) -> str:
    return f"pod {member.pod} ({f'node {member.node}' if member.node else 'no node'})"


def is_lost(summary: Summary) -> bool:
    return summary.end is not None and summary.end.reason in _LOST


def has_exited(summary: Summary) -> bool:
    return summary.end is not None and summary.end.reason == "target-exited"


def absent(roster: Roster, summaries: Sequence[Summary]) -> list[str]:
    """What the ranks that were traced may be waiting for."""
    pods = zip(roster.members, summaries, strict=True)
    names = [on_node(member) for member, summary in pods if is_lost(summary) or has_exited(summary)]
    if roster.missing_indexes:
        names.append(f"index {ranges(roster.missing_indexes)}, which has no pod")
    elif _shortfall(roster):
        names.append("a pod that does not exist")
    return names


def absences(roster: Roster, summaries: Sequence[Summary], peers: Sequence[Rank]) -> Iterator[Finding]:
    yield from _not_running(roster)
    yield from _exited(roster, summaries)
    yield from _too_few(roster)
    yield from _unreachable(roster, summaries)
    if not absent(roster, summaries):
        yield from _gap(peers)


def _not_running(roster: Roster) -> Iterator[Finding]:
    for state, (severity, words, verb) in _NOT_RUNNING.items():
        if members := [member for member in roster.members if member.state == state]:
            running = sum(member.state == "running" for member in roster.members)
            details = [f"{member.pod}: {member.detail}" for member in members if member.detail]
            yield Finding(
                id=MISSING,
                severity=severity,
                title=f"{_named(members)} {'have' if members[1:] else 'has'} {words}",
                evidence=(*details[:_REASONS_AT_MOST], f"{running} of {len(roster.members)} pods are running"),
                fix=f"See why with: kubectl {verb} {_arguments(members[0], roster)}",
                subject=Subject(pod=members[0].pod),
                cause=state,
            )


def _exited(roster: Roster, summaries: Sequence[Summary]) -> Iterator[Finding]:
    pods = zip(roster.members, summaries, strict=True)
    ends = {member: summary.end.detail for member, summary in pods if summary.end and has_exited(summary)}
    if failed := [member for member, detail in ends.items() if "with code 0 " not in detail]:
        yield Finding(
            id=MISSING,
            severity="warning",
            title=f"{_named(failed)} ended during the trace",
            evidence=tuple(f"{each.pod}: {ends[each] or 'its processes exited'}" for each in failed[:_REASONS_AT_MOST]),
            fix=f"See why with: kubectl logs {_arguments(failed[0], roster)}",
            subject=Subject(pod=failed[0].pod),
            cause="exited",
        )


def _too_few(roster: Roster) -> Iterator[Finding]:
    if not _shortfall(roster) and not roster.missing_indexes:
        return
    which = f"index {ranges(roster.missing_indexes)}" if roster.missing_indexes else f"{_shortfall(roster)} of them"
    yield Finding(
        id=MISSING,
        severity="warning",
        title=f"{roster.owner} wants {units.counted(roster.wanted or 0, 'pod')}, and has none for {which}",
        evidence=("A quota, an admission policy or a back-off after failures keeps a pod from being made",),
        fix=f"Read its events: kubectl describe {shlex.quote(roster.owner or '')} -n {shlex.quote(roster.namespace)}",
    )


def _unreachable(roster: Roster, summaries: Sequence[Summary]) -> Iterator[Finding]:
    by_cause: dict[str, list[Member]] = defaultdict(list)
    for member, summary in zip(roster.members, summaries, strict=True):
        if member.state == "running" and summary.end and is_lost(summary):
            cause = summary.end.detail.partition("\n")[0] or summary.end.reason
            by_cause[cause.replace(f'pod "{member.pod}"', "the pod")].append(member)
    if members := [member for each in by_cause.values() for member in each]:
        causes = [f"{listed([m.pod for m in each])}: {cause}" for cause, each in by_cause.items()]
        yield Finding(
            id=UNREACHABLE,
            severity="info",
            title=f"{_named(members)} could not be traced",
            evidence=tuple(causes[:_REASONS_AT_MOST]),
            fix=f"For the next step, run: kubectl gpu-debug explain {_arguments(members[0], roster)}",
            subject=Subject(pod=members[0].pod),
        )


def _gap(peers: Sequence[Rank]) -> Iterator[Finding]:
    numbers = sorted({rank.number for rank in peers if rank.number is not None and rank.uses_nccl})
    if numbers and numbers[-1] - numbers[0] - len(numbers) < _GAP_AT_MOST:
        known = {rank.number for rank in peers}
        gap = [number for low, high in pairwise(numbers) for number in range(low + 1, high) if number not in known]
        if gap:
            yield Finding(
                id=MISSING,
                severity="warning",
                title=f"No process has rank {ranges(gap)}",
                evidence=(f"The pods that were traced hold ranks {ranges(numbers)}",),
                fix="If the selector covers the whole job, that rank has exited or never started: read the pods' logs.",
                subject=Subject(rank=gap[0]),
            )


def _shortfall(roster: Roster) -> int:
    return max(0, (roster.wanted or 0) - len(roster.members))


def _named(members: Sequence[Member]) -> str:
    return units.capitalized(listed([on_node(member) for member in members]))


def _arguments(member: Member, roster: Roster) -> str:
    return shlex.join([member.pod, "-n", roster.namespace])
