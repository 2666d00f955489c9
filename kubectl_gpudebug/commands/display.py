"""Which view shows a stream of records."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from kubectl_gpudebug.commands.options import OutputFormat
from kubectl_gpudebug.records.source import RecordSource

if TYPE_CHECKING:
    from kubectl_gpudebug.analysis.model.summary import Summary

View = Callable[[RecordSource], "Summary"]


def is_full_screen(output: OutputFormat) -> bool:
    # The full-screen view reads keys from stdin and draws on stderr.
    return output is OutputFormat.text and all(map(os.isatty, (0, 1, 2))) and os.environ.get("TERM") != "dumb"


def load_view(output: OutputFormat) -> View:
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

        return _then(
            LOG.held()(lambda source: run_live(source, watch)),
            lambda summary: print_report(summary, sys.stdout, brief=True, current=watch.current),
        )

    from kubectl_gpudebug.views.stream import stream_text

    return _then(
        lambda source: stream_text(source, sys.stdout, watch),
        lambda summary: print_report(summary, sys.stdout, current=watch.current),
    )


def _then(follow: View, finish: Callable[["Summary"], None]) -> View:
    def view(source: RecordSource) -> "Summary":
        summary = follow(source)
        finish(summary)
        sys.stdout.flush()
        return summary

    return view
