"""--baseline, --save-baseline, --tetragon and --hubble."""

from pathlib import Path

from kubectl_gpudebug.analysis.summary import Summary
from kubectl_gpudebug.records.source import RecordSource


class SecurityFiles:
    def __init__(
        self,
        baseline: Path | None,
        save_baseline: Path | None,
        tetragon: Path | None,
        hubble: Path | None,
        *,
        overwrite: bool,
    ) -> None:
        """Make it before the pod is touched, so that a bad file fails first."""

    def added_to(self, source: RecordSource) -> RecordSource:
        return source

    def save(self, *summaries: Summary) -> None:
        """Writes the baseline, if one was asked for."""
