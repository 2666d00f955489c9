"""The verdict of the moment, for a target that is watched for months.

There is no whole trace. Faults and risks are judged on the last 5 to 15 minutes, so that they clear once they are
over. Only a leak needs a longer view, and that keeps just a coarse timeline.
"""

from kubectl_gpudebug.analysis.aggregate.timeline import SlidingTimeline
from kubectl_gpudebug.analysis.live.recent_window import RecentFold
from kubectl_gpudebug.analysis.live.watch import Watch
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.summary import GpuSummary, Summary
from kubectl_gpudebug.analysis.rules.risks import memory_growth
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.totals import Interval

_SECOND_NS = 1_000_000_000
SHORTEST_NS = 300 * _SECOND_NS
LONGEST_NS = 900 * _SECOND_NS
_TREND_SPANS = 120
_TRENDS_NS = (2 * 3600 * _SECOND_NS, 24 * 3600 * _SECOND_NS)
_JUDGE_EVERY_NS = 5 * _SECOND_NS
_EAGER_FOR_NS = 20 * _SECOND_NS
_EAGERLY_EVERY_NS = 2 * _SECOND_NS


class MonitorWatch(Watch):
    def __init__(self) -> None:
        super().__init__()
        self.gpus: tuple[GpuSummary, ...] = ()  # over the current verdict's window
        self._lasting = RecentFold(None, SHORTEST_NS, LONGEST_NS)
        self.fold = self._lasting.fold
        self._recent = RecentFold(self.fold)
        self._trends = [SlidingTimeline(length_ns // _TREND_SPANS, _TREND_SPANS) for length_ns in _TRENDS_NS]
        self._age_ns = 0

    def _fold_in(self, record: Record) -> None:
        self._lasting.add(record)
        self._recent.add(record)
        self.fold = self._lasting.fold
        for trend in self._trends:
            if isinstance(record, GpuSample):
                trend.add_gpu(record)
            elif isinstance(record, Interval) and self.fold.start:
                trend.add_interval(self.fold.processes.of_users(record), self.fold.start.apis)

    def _is_due(self, interval: Interval) -> bool:
        self._age_ns += interval.length_ns
        every_ns = _EAGERLY_EVERY_NS if self._age_ns < _EAGER_FOR_NS else _JUDGE_EVERY_NS
        if self._age_ns - self._judged_at_ns < every_ns:
            return False
        self._judged_at_ns = self._age_ns
        return True

    def _examine(self) -> tuple[Summary, list[Finding]]:
        summary, found = super()._examine()
        self.gpus = summary.gpus
        for trend in self._trends:
            if all(finding.id != memory_growth.RULE.id for finding in found):
                found += memory_growth.check(Evidence(summary, trend.spans))
        return summary, found
