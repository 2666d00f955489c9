"""--baseline, --save-baseline, --tetragon and --hubble."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from kubectl_gpudebug.analysis.learn_baseline import learn
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.commands.files.baseline import baseline_text, read_baseline
from kubectl_gpudebug.commands.files.event_formats import HUBBLE, TETRAGON, Format
from kubectl_gpudebug.commands.files.output import OutputFile
from kubectl_gpudebug.commands.files.pod_events import PodEvents, check_export
from kubectl_gpudebug.commands.progress import say
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.input_file import open_text
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.security import Baseline, SeenFlow, SeenProgram, Sightings
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import BlindSpot, Target, TraceEnd
from kubectl_gpudebug.text.units import counted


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
        self._baseline = read_baseline(baseline) if baseline else None
        self._output = OutputFile(save_baseline, overwrite=overwrite) if save_baseline else None
        self._exports = [(path, format) for path, format in ((tetragon, TETRAGON), (hubble, HUBBLE)) if path]
        for path, format in self._exports:
            check_export(path, format)

    def added_to(self, source: RecordSource) -> RecordSource:
        return _Added(source, self._baseline, self._exports) if self._baseline or self._exports else source

    def save(self, *summaries: Summary) -> None:
        """Writes the baseline, if one was asked for."""
        if self._output is None:
            return
        baseline = learn(summaries)
        text = baseline_text(baseline)
        with self._output.writing() as file:
            file.write(text.encode())
        kernels = counted(len(baseline.kernels or ()), "kernel")
        programs = counted(len(baseline.programs or ()), "program")
        say(f"Saved a baseline of {kernels} and {programs} to {self._output.path}")
        if any(summary.calls and (summary.tracer.coverage_pct or 0) < 100 for summary in summaries):
            say("warning: only part of the time was traced, so rare kernels may be missing. Raise --max-overhead.")


class _Added:
    """Each iteration opens the exports for itself, so several pods' sources can be read at once."""

    def __init__(self, source: RecordSource, baseline: Baseline | None, exports: Sequence[tuple[Path, Format]]) -> None:
        self._source = source
        self._baseline = baseline
        self._exports = exports

    def __iter__(self) -> Iterator[Record]:
        with contextlib.ExitStack() as files:
            followed = _Followed()
            for record in self._source:
                match record:
                    case Target():
                        yield record
                        if self._baseline:
                            yield self._baseline
                        for path, format in self._exports:
                            yield from followed.open(path, format, record, files)
                    # What the user names now wins over what a recording holds.
                    case Baseline() if self._baseline:
                        pass
                    case Sightings() if self._exports:
                        followed.recorded = record
                    case BlindSpot() if any(record.key == _key(format) for _, format in self._exports):
                        pass
                    case Interval() | TraceEnd():
                        yield from followed.news(last=isinstance(record, TraceEnd))
                        yield record
                    case _:
                        yield record

    def stop(self) -> None:
        self._source.stop()


class _Followed:
    def __init__(self) -> None:
        self.recorded = Sightings()
        self._readers: dict[Format, PodEvents] = {}
        self._sent: set[SeenProgram | SeenFlow] = set()
        self._gaps: dict[Format, str] = {}

    def open(self, path: Path, format: Format, target: Target, files: contextlib.ExitStack) -> Iterator[Record]:
        if not target.namespace or not target.pod:
            yield BlindSpot(_key(format), f"The {format.tool} export was not read, because the target is not a pod.")
            return
        try:
            file = files.enter_context(open_text(path, errors="replace"))
        except GpuDebugError as error:  # it has gone since it was checked, which is no reason to lose the trace
            yield BlindSpot(_key(format), f"The {format.tool} export was not read: {error.cause}.")
        else:
            self._readers[format] = PodEvents(file, format, target.namespace, target.pod)

    def news(self, *, last: bool) -> Iterator[Record]:
        seen: dict[SeenProgram | SeenFlow, None] = dict.fromkeys(self.recorded.programs + self.recorded.flows)
        for format, reader in self._readers.items():
            reader.read(last=last)
            seen |= reader.seen
            if (gaps := reader.gaps()) != self._gaps.get(format, ""):
                self._gaps[format] = gaps
                yield BlindSpot(_key(format), gaps)
        if seen.keys() != self._sent:
            self._sent = set(seen)
            programs = tuple(each for each in seen if isinstance(each, SeenProgram))
            yield Sightings(programs, tuple(each for each in seen if isinstance(each, SeenFlow)))


def _key(format: Format) -> str:
    return format.tool.lower()
