"""The verdict and its findings."""

from rich.console import Console
from rich.text import Text

from kubectl_gpudebug.analysis.summary import Finding, Severity, Summary
from kubectl_gpudebug.views.safe import printable

_MEASURER = Console()  # wrapping asks for one; nothing is printed on it
_STYLES: dict[Severity, str] = {"critical": "bold red", "warning": "bold yellow", "info": "bold blue"}


def verdict_lines(summary: Summary, width: int, *, titles_only: bool = False) -> list[Text]:
    lines = []
    if summary.verdict == "healthy":
        lines.append(Text.assemble(("HEALTHY  ", "bold green"), "No problem in this window, apart from blind spots"))
    for finding in summary.findings:
        title = labelled(f"{finding.severity.upper():9}", finding.title, width, _STYLES[finding.severity], "bold")
        lines += title[:1] if titles_only else title + _reasons(finding, width)
    return lines


def labelled(label: str, text: str, width: int, label_style: str = "dim", style: str = "") -> list[Text]:
    """`text`, made printable and wrapped so that it hangs beside its label."""
    pieces = Text(printable(text)).wrap(_MEASURER, max(10, width - len(label)))
    return [
        Text.assemble((" " * len(label) if index else label, label_style), (piece.plain.rstrip(), style))
        for index, piece in enumerate(pieces)
    ]


def _reasons(finding: Finding, width: int) -> list[Text]:
    lines = []
    for index, evidence in enumerate(finding.evidence):
        lines += labelled(" " * 9 if index else "  Why    ", evidence, width)
    return lines + labelled("  Fix    ", finding.fix, width)
