"""The verdict of the moment, for a trace that is still going.

Hours of health would drown a new slowdown in the whole trace's means, so slowdowns are judged on a recent window.
Risks, such as a leak, need the long view and are judged on the whole trace. Faults are looked for in both.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec.structs import replace

from kubectl_gpudebug.analysis.diagnosis import check, conclude, importance
from kubectl_gpudebug.analysis.live.recent_window import RecentFold
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.queries import leading_pace
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.analysis.model.summary import Summary, Verdict
from kubectl_gpudebug.analysis.model.time_split import TimeSplit
from kubectl_gpudebug.analysis.summarize import Fold
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.totals import Interval

RAISE_AFTER = 2  # judgements in a row; a critical finding is raised at once
CLEAR_AFTER = 5
_JUDGE_EVERY_NS = 900_000_000  # two intervals of about half a second
_LEAD_PCT = 5.0  # by how much a finding must cost more to take the top place from another


class CurrentVerdict(msgspec.Struct, frozen=True):
    verdict: Verdict = "inconclusive"
    inconclusive_reason: str | None = "Gathering the first seconds"
    findings: tuple[Finding, ...] = ()
    time: TimeSplit = TimeSplit()
    window_s: float = 0.0
    steps_per_s: float | None = None


class Change(msgspec.Struct, frozen=True):
    state: Literal["raised", "cleared"]
    finding: Finding


_Key = tuple[str, int | None]


def _key(finding: Finding) -> _Key:
    """Ranks share a key, since the one that leads a shared finding changes with the noise."""
    return finding.id, finding.subject.pid if finding.subject.rank is None else None


class Watch:
    def __init__(self) -> None:
        self.fold = Fold()
        self.current = CurrentVerdict()
        self._recent = RecentFold(self.fold)
        self._judged_at_ns = 0
        self._shown: dict[_Key, list[Finding]] = {}
        self._told_causes: dict[_Key, set[str | None]] = {}
        self._contrary: dict[_Key, int] = {}  # judgements in a row that went against what is shown
        self._doubts = 0

    def add(self, record: Record) -> list[Change]:
        self._fold_in(record)
        if not isinstance(record, Interval) or not self._is_due(record):
            return []
        latest = conclude(*self._examine())
        changes = list(self._settle(latest.findings))
        self.current = self._current_verdict(latest)
        return changes

    def _fold_in(self, record: Record) -> None:
        self.fold.add(record)
        self._recent.add(record)

    def _is_due(self, interval: Interval) -> bool:
        if self.fold.duration_ns - self._judged_at_ns < _JUDGE_EVERY_NS:
            return False
        self._judged_at_ns = self.fold.duration_ns
        return True

    def _examine(self) -> tuple[Summary, list[Finding]]:
        whole = self.fold.evidence()
        if self._recent.fold is self.fold:
            return whole.summary, check(whole)
        recent = self._recent.fold.evidence()
        lasting = check(whole, lambda rule: not _is_of_the_moment(rule))
        known = set(map(_key, lasting))
        lately = check(recent, lambda rule: rule.kind is Kind.FAULT or _is_of_the_moment(rule))
        return recent.summary, lasting + [finding for finding in lately if _key(finding) not in known]

    def _settle(self, findings: tuple[Finding, ...]) -> Iterator[Change]:
        found: defaultdict[_Key, list[Finding]] = defaultdict(list)
        for finding in findings:
            found[_key(finding)].append(finding)
        self._contrary = {key: self._contrary.get(key, 0) + 1 for key in found.keys() ^ self._shown.keys()}
        for key in [key for key in self._shown if self._contrary.get(key, 0) >= CLEAR_AFTER]:
            del self._contrary[key], self._told_causes[key]
            yield from (Change("cleared", finding) for finding in self._shown.pop(key))
        for key, same in found.items():
            if key in self._shown:
                is_news = importance(same[0])[0] < importance(self._shown[key][0])[0]
            elif not (is_news := same[0].severity == "critical" or self._contrary[key] >= RAISE_AFTER):
                continue
            self._shown[key] = same
            self._contrary.pop(key, None)
            if is_news:
                self._told_causes[key] = set()
            # The first samples may be too few to show a cause, so one that shows later is news too.
            news = [each for each in same if is_news or (each.cause and each.cause not in self._told_causes[key])]
            self._told_causes[key].update(each.cause for each in news)
            yield from (Change("raised", finding) for finding in news)

    def _current_verdict(self, latest: Summary) -> CurrentVerdict:
        before = self.current
        leader = _key(before.findings[0]) if before.findings else None

        def place(finding: Finding) -> tuple[int, int, float, str]:
            lead_pct = _LEAD_PCT if _key(finding) == leader else 0
            return importance(replace(finding, cost_pct=(finding.cost_pct or 0) + lead_pct))

        findings = tuple(sorted((finding for same in self._shown.values() for finding in same), key=place))
        self._doubts = self._doubts + 1 if latest.verdict == "inconclusive" else 0
        verdict, reason = latest.verdict, latest.inconclusive_reason
        if any(finding.severity != "info" for finding in findings):
            verdict, reason = "problem", None
        elif before.verdict == "healthy" and self._doubts < CLEAR_AFTER:
            verdict, reason = "healthy", None
        elif verdict == "problem":
            verdict, reason = "inconclusive", "Checking a possible problem"
        pace = leading_pace(latest)
        return CurrentVerdict(
            verdict, reason, findings, latest.time, latest.duration_s, pace.steps_per_s if pace else None
        )


def _is_of_the_moment(rule: Rule) -> bool:
    """What excuses a slowdown, as a lack of requests does, must be judged over the same time as the slowdown."""
    return rule.kind is Kind.SLOWDOWN or (rule.kind is Kind.RISK and rule.excuses)
