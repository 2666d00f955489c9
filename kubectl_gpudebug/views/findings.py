"""The verdict and its findings."""

from collections.abc import Sequence

from rich.text import Text

from kubectl_gpudebug.analysis.summary import Finding, Severity, Summary
from kubectl_gpudebug.views.page import labelled

_STYLES: dict[Severity, str] = {"critical": "bold red", "warning": "bold yellow", "info": "bold blue"}


def verdict_lines(summary: Summary, width: int) -> list[Text]:
    findings = [line for finding in summary.findings for line in finding_lines(finding, width)]
    return [*status_lines(summary, width), *findings]


def status_lines(summary: Summary, width: int) -> list[Text]:
    """Nothing for a problem, since its findings speak for it."""
    if summary.verdict == "healthy":
        caveat = ", apart from its blind spots" if summary.blind_spots else ""
        return labelled("HEALTHY  ", f"No problem in this window{caveat}", width, "bold green")
    if summary.verdict == "inconclusive":
        return labelled("INCONCLUSIVE  ", summary.inconclusive_reason or "Too little was seen", width, "bold magenta")
    return []


def finding_lines(finding: Finding, width: int) -> list[Text]:
    return [*title_lines(finding, width), *why_lines(finding.evidence, width), *fix_lines(finding.fix, width)]


def title_lines(finding: Finding, width: int) -> list[Text]:
    return labelled(f"{finding.severity.upper():9}", finding.title, width, _STYLES[finding.severity], "bold")


def why_lines(evidence: Sequence[str], width: int) -> list[Text]:
    return [line for at, text in enumerate(evidence) for line in labelled(" " * 9 if at else "  Why    ", text, width)]


def fix_lines(fix: str, width: int) -> list[Text]:
    return labelled("  Fix    ", fix, width) if fix else []
