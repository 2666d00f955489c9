"""One verdict for the pods of a job."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from kubectl_gpudebug.analysis.causes.ranks import Rank, ranks_of
from kubectl_gpudebug.analysis.diagnosis import hides, importance
from kubectl_gpudebug.analysis.job.groups import Group, group
from kubectl_gpudebug.analysis.job.missing_ranks import absences, absent, on_node
from kubectl_gpudebug.analysis.job.roster import Member, Roster
from kubectl_gpudebug.analysis.job.totals import add_up
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.limits import LEAST_DURATION_S
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.rules.faults import collective_wait
from kubectl_gpudebug.text.units import listed


@dataclass(frozen=True)
class Job:
    roster: Roster
    summary: Summary  # of the whole
    groups: tuple[Group, ...]
    pods: tuple[Summary, ...]  # in the roster's order, each as it would be judged alone


def judge_job(roster: Roster, summaries: Sequence[Summary]) -> Job:
    ranks = [ranks_of(summary) if summary.duration_s >= LEAST_DURATION_S else [] for summary in summaries]
    peers = [rank for each in ranks for rank in each] if _work_together(ranks) else []
    wait = collective_wait.find_wait(peers, absent(roster, summaries))
    own = [_without_symptoms(summary, wait.finding) if wait else summary for summary in summaries]

    of_the_job = [*([wait.finding] if wait else []), *absences(roster, summaries, peers)]
    findings = _oddest_first(of_the_job, list(_of_the_pods(roster.members, own)), len(summaries))
    whole = replace(add_up(roster.namespace, summaries), findings=findings)
    if any(finding.severity != "info" for finding in findings):
        whole = replace(whole, verdict="problem")
    elif doubt := _doubt(roster.members, summaries):
        whole = replace(whole, inconclusive_reason=doubt)
    else:
        whole = replace(whole, verdict="healthy")
    return Job(roster, whole, group(zip(roster.members, own, ranks, strict=True), wait), tuple(summaries))


def is_lone_rank(summary: Summary) -> bool:
    """Whether some of its peers are in other pods."""
    peers = [rank for rank in ranks_of(summary) if rank.uses_nccl and rank.number is not None]
    return (len(peers) == 1 and peers[0].collectives_per_s > 0) or (bool(peers) and all(r.number for r in peers))


def _work_together(ranks_by_pod: Sequence[Sequence[Rank]]) -> bool:
    """Replicas of a server that each use several GPUs run collectives too, but not with each other."""
    numbers = [[rank.number for rank in ranks if rank.uses_nccl] for ranks in ranks_by_pod]
    every = [number for each in numbers for number in each]
    if None in every:
        return all(len(each) <= 1 for each in numbers)
    return len(set(every)) == len(every)


def _without_symptoms(summary: Summary, wait: Finding) -> Summary:
    """The job's wait replaces what its pod could make of it alone."""
    involved = summary.target.pod in {subject.pod for subject in (wait.subject, *wait.affected)}
    kept = (each for each in summary.findings if not (involved and (each.id == wait.id or hides(wait, each))))
    return replace(summary, findings=tuple(kept))


def _oddest_first(
    of_the_job: Sequence[Finding], of_the_pods: Sequence[tuple[Finding, int]], pods: int
) -> tuple[Finding, ...]:
    """After what is critical, a pod that differs matters more than what most pods share."""
    odd = [finding for finding, count in of_the_pods if finding.severity != "info" and 2 * count <= pods]
    leading = sorted([*of_the_job, *odd], key=lambda finding: finding.severity == "info")
    rest = [finding for finding, _ in of_the_pods if finding not in odd]
    return tuple(sorted([*leading, *rest], key=lambda finding: finding.severity != "critical"))


def _of_the_pods(members: Sequence[Member], summaries: Sequence[Summary]) -> Iterator[tuple[Finding, int]]:
    """Each finding once, with how many pods have it. Of equally severe findings, the rarest comes first."""
    alike: dict[tuple[str, str | None, str, int], list[tuple[Member, Finding]]] = defaultdict(list)
    for member, summary in zip(members, summaries, strict=True):
        seen: Counter[tuple[str, str | None]] = Counter()
        for finding in summary.findings:
            seen[finding.id, finding.cause] += 1
            alike[finding.id, finding.cause, finding.severity, seen[finding.id, finding.cause]].append(
                (member, finding)
            )

    def oddness(found: list[tuple[Member, Finding]]) -> tuple[object, ...]:
        severity, *rest = importance(found[0][1])
        return severity, len(found), *rest

    for found in sorted(alike.values(), key=oddness):
        worst, finding = max(found, key=lambda pair: pair[1].cost_pct or 0)
        if len(found) == 1:
            yield replace(finding, title=f"In {on_node(worst)}: {finding.title}"), 1
        else:
            where = f"In {listed([member.pod for member, _ in found])}; the figures are from {on_node(worst)}"
            title = f"In {len(found)} of {len(members)} pods: {finding.title}"
            others = (*finding.affected, *(each.subject for _, each in found if each is not finding))
            yield replace(finding, title=title, evidence=(*finding.evidence, where), affected=others), len(found)


def _doubt(members: Sequence[Member], summaries: Sequence[Summary]) -> str | None:
    unsure = [(m.pod, s.inconclusive_reason) for m, s in zip(members, summaries, strict=True) if s.verdict != "healthy"]
    if not unsure:
        return None
    reason = unsure[0][1] or "It waits for a peer"
    return f"{listed([pod for pod, its in unsure if its == unsure[0][1]])}: {reason}"
