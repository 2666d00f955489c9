"""Which view shows a stream of records."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from kubectl_gpudebug.commands.options import OutputFormat
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.source import RecordSource

if TYPE_CHECKING:
    from kubectl_gpudebug.analysis.model.summary import Summary

View = Callable[[RecordSource], "Summary"]


def is_full_screen(output: OutputFormat) -> bool:
    # The full-screen view reads keys from stdin and draws on stderr.
    return output is OutputFormat.text and all(map(os.isatty, (0, 1, 2))) and os.environ.get("TERM") != "dumb"


def load_view(output: OutputFormat, is_overdue: Callable[[], bool] | None = None) -> View:
    """Imports only the view that is needed. It shows one source's records, then prints their summary."""
    if output is OutputFormat.ndjson:
        from kubectl_gpudebug.views.ndjson import stream_ndjson

        return lambda source: stream_ndjson(source, sys.stdout)

    if output is OutputFormat.json:
        from kubectl_gpudebug.analysis.summarize import summarize
        from kubectl_gpudebug.views.json import print_json

        return _then(summarize, lambda summary: print_json(summary, sys.stdout))

    from kubectl_gpudebug.analysis.live.watch import Watch
    from kubectl_gpudebug.views.report import print_report

    watch = Watch()
    if is_full_screen(output):
        from kubectl_gpudebug.commands.progress import LOG
        from kubectl_gpudebug.views.live.app import run_live

        def show(source: RecordSource) -> "Summary":
            shown = _UntilOverdue(source, is_overdue) if is_overdue else None
            with LOG.held():
                summary = run_live(shown or source, watch)
            if shown is None or shown.rest is None:
                return summary
            for record in shown.rest:
                watch.add(record)
            return watch.fold.summary()

        return _then(show, lambda summary: print_report(summary, sys.stdout, brief=True, current=watch.current))

    from kubectl_gpudebug.views.stream import stream_text

    return _then(
        lambda source: stream_text(source, sys.stdout, watch),
        lambda summary: print_report(summary, sys.stdout, current=watch.current),
    )


class _UntilOverdue:
    """Once only a backlog is left, the full-screen view closes, so that stderr can say how much has arrived."""

    def __init__(self, source: RecordSource, is_overdue: Callable[[], bool]) -> None:
        self.rest: Iterator[Record] | None = None
        self._source = source
        self._is_overdue = is_overdue

    def __iter__(self) -> Iterator[Record]:
        records = iter(self._source)
        for record in records:
            yield record
            if self._is_overdue():
                self.rest = records
                return

    def stop(self) -> None:
        self._source.stop()


def _then(follow: View, finish: Callable[["Summary"], None]) -> View:
    def view(source: RecordSource) -> "Summary":
        summary = follow(source)
        finish(summary)
        sys.stdout.flush()
        return summary

    return view
