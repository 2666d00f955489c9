"""What the JSON keeps and a report leaves out, since it could change no verdict."""

from collections.abc import Iterable

from kubectl_gpudebug.analysis.catalog.cuda_errors import classify
from kubectl_gpudebug.analysis.model.summary import ErrorSummary, Summary
from kubectl_gpudebug.records.pod import EARLIER_XIDS
from kubectl_gpudebug.records.trace import CALLS_IN_FLIGHT


def notable_blind_spots(texts: Iterable[str]) -> list[str]:
    """Not those that hold for every trace. A job's may begin with the names of its pods."""
    return [text for text in texts if not text.endswith((CALLS_IN_FLIGHT, EARLIER_XIDS))]


def stalls_matter(summary: Summary) -> bool:
    """A healthy job stalls somewhere too."""
    return summary.verdict != "healthy" or any(finding.cost_pct for finding in summary.findings)


def real_errors(errors: Iterable[ErrorSummary] | None) -> list[ErrorSummary]:
    """Not the answers to polling and probing, such as "not ready"."""
    return [error for error in errors or () if classify(error) != "benign"]
