"""`export`: a recording in a form that others can open."""

import math
from collections.abc import Sequence
from enum import StrEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from kubectl_gpudebug.commands import options

if TYPE_CHECKING:
    from kubectl_gpudebug.analysis.job.roster import Roster
    from kubectl_gpudebug.records.source import RecordSource

_MANY_CALLS = 3_000_000


class Format(StrEnum):
    perfetto = auto()
    html = auto()


_SUFFIXES = {Format.perfetto: ".pftrace", Format.html: ".html"}


def _stem(file: Path) -> str:
    return file.resolve().name if file.is_dir() else Path(file.name.removesuffix(".gz")).stem


def _parse_offset_s(text: str) -> float:
    return 0.0 if text in ("0", "0s") else options.parse_duration_s(text)


Saved = Annotated[
    Path, typer.Argument(metavar="FILE", readable=False, help="A recording, a profiler trace, or a folder of either.")
]
FormatChoice = Annotated[Format, typer.Option("--format", help="A trace of every call, or a one-page report.")]
Destination = Annotated[
    Path | None,
    typer.Option("--output-file", metavar="FILE", help="Where to write. Default: here, named after the recording."),
]
From = Annotated[
    float | None, typer.Option("--from", parser=_parse_offset_s, metavar="TIME", help="Perfetto: start this far in.")
]
To = Annotated[
    float | None, typer.Option("--to", parser=_parse_offset_s, metavar="TIME", help="Perfetto: end this far in.")
]


def export(
    file: Saved,
    format: FormatChoice,
    output_file: Destination = None,
    overwrite: options.Overwrite = False,
    from_s: From = None,
    to_s: To = None,
    debug: options.Debug = False,
) -> None:
    """Turn a recording, a job's folder or a profiler trace into a Perfetto trace or an HTML report.

    The report is one file, which needs no network and runs no script. Open a Perfetto trace at ui.perfetto.dev.

    \b
    Examples:
      kubectl gpu-debug export slow.gpudebug --format html
      kubectl gpu-debug export slow.gpudebug --format perfetto --from 2m --to 2m10s
    """
    from kubectl_gpudebug.commands.files import job_folder
    from kubectl_gpudebug.commands.files.output import OutputFile
    from kubectl_gpudebug.commands.files.saved_trace import open_saved
    from kubectl_gpudebug.commands.progress import StderrProgress, say
    from kubectl_gpudebug.text import units

    if format is Format.html and (from_s, to_s) != (None, None):
        raise typer.BadParameter("--from and --to are for --format perfetto; a report covers the whole recording")
    window_s = (from_s or 0, math.inf if to_s is None else to_s)
    if window_s[0] >= window_s[1]:
        raise typer.BadParameter("--to must be later than --from")
    roster = job_folder.read_roster(file) if job_folder.is_job_folder(file) else None
    inputs = job_folder.recordings_in(file, roster) if roster else [file]
    sources = list(map(open_saved, inputs))
    path = output_file or Path(_stem(file) + _SUFFIXES[format])
    output = OutputFile(path, overwrite=overwrite)
    if path.exists() and any(map(path.samefile, [*inputs, *([job_folder.roster_in(file)] if roster else [])])):
        raise typer.BadParameter(f"{path} is the recording itself", param_hint="--output-file")

    calls = None
    with StderrProgress().waiting(f"Reading {file}"), output.writing() as out:
        if format is Format.perfetto:
            calls = _write_trace(sources, roster, out, window_s)
        else:
            out.write(_report(sources, roster).encode())
        size = units.size(out.tell())
    say(f"Wrote {path} ({size}" + (")" if calls is None else f", {units.counted(calls, 'call')})"))
    if calls and calls > _MANY_CALLS:
        say("warning: a browser may not hold this many calls. Choose a part with --from and --to.")


def _write_trace(
    sources: "Sequence[RecordSource]", roster: "Roster | None", out: BinaryIO, window_s: tuple[float, float]
) -> int:
    from kubectl_gpudebug.analysis.job.verdict import judge_job
    from kubectl_gpudebug.analysis.summarize import summarize
    from kubectl_gpudebug.views.perfetto.job import write_job_perfetto
    from kubectl_gpudebug.views.perfetto.trace import write_perfetto

    if roster is None:
        return write_perfetto(sources[0], out, *window_s)
    return write_job_perfetto(judge_job(roster, list(map(summarize, sources))), sources, out, *window_s)


def _report(sources: "Sequence[RecordSource]", roster: "Roster | None") -> str:
    from kubectl_gpudebug.analysis.job.verdict import judge_job
    from kubectl_gpudebug.analysis.summarize import Fold
    from kubectl_gpudebug.views.html.job import job_report
    from kubectl_gpudebug.views.html.report import html_report

    summaries, pages = [], []
    for source in sources:
        fold = Fold()
        for record in source:
            fold.add(record)
        summaries.append(summary := fold.summary())
        pages.append(html_report(summary, fold.timeline.spans))
    return job_report(judge_job(roster, summaries), pages) if roster else pages[0]
