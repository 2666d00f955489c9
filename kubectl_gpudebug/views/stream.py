"""Plain lines as a trace goes, for a pipe or a log."""

from collections.abc import Iterator
from typing import TextIO

from kubectl_gpudebug.analysis.aggregate.single_calls import Call
from kubectl_gpudebug.analysis.live.watch import Change, CurrentVerdict, Watch
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.gpu import Gpu, Xid
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import BlindSpot, Process, ProcessExit
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.safe import printable
from kubectl_gpudebug.views import wording
from kubectl_gpudebug.views.noise import notable_blind_spots, real_errors

_LINE_EVERY_NS = 900_000_000  # two intervals of about half a second
_MAX_INTERVALS = 100
_CALLS_SEARCHED = 500
_CALLS_SHOWN = 2
_NOTICES_SHOWN = 32
_MAX_LINE = 500


def stream_text(source: RecordSource, out: TextIO, watch: Watch | None = None) -> Summary:
    narrator = _Narrator(watch or Watch())
    for record in source:
        lines = list(narrator.add(record))
        at_s = narrator.fold.duration_ns / 1e9
        out.writelines(f"{at_s:6.1f}s  {printable(line[:_MAX_LINE])}\n" for line in lines)
        out.flush()
    return narrator.fold.summary()


class _Narrator:
    def __init__(self, watch: Watch) -> None:
        self.fold = watch.fold
        self._watch = watch
        self._intervals: list[Interval] = []
        self._told_until_ns = 0
        self._new_calls = 0
        self._notices = 0
        self._turn = 0

    def add(self, record: Record) -> Iterator[str]:
        notice = self._notice(record)
        before = self._watch.current
        changes = self._watch.add(record)
        if notice:
            self._notices += 1
            if self._notices <= _NOTICES_SHOWN:
                yield notice
        elif isinstance(record, EventBatch):
            self._new_calls += len(record)
        elif isinstance(record, Interval):
            self._intervals.append(record)
            if self.fold.duration_ns - self._told_until_ns >= _LINE_EVERY_NS or len(self._intervals) >= _MAX_INTERVALS:
                yield from self._last_second()
            yield from _news(changes, before, self._watch.current)

    def _notice(self, record: Record) -> str | None:
        """What is new in a record that has not been added yet."""
        match record:
            case Process() if self.fold.processes.pid_of(record.id) is None:
                rank = "" if record.rank is None else f" (rank {record.rank})"
                return f"process {record.pid}{rank}: {record.command}"
            case ProcessExit() if pid := self.fold.processes.pid_of(record.process):
                return f"process {pid} exited"
            case Gpu() if record.uuid not in self.fold.gpus.by_uuid:
                return f"GPU: {record.name or units.NA}, {units.size(record.memory_total_bytes)}, {record.uuid}"
            case Xid():
                return f"Xid {record.code} on {record.uuid}"
            case BlindSpot() if record.key not in self.fold.blind_spots and any(notable_blind_spots([record.text])):
                return f"blind spot: {record.text}"
        return None

    def _last_second(self) -> Iterator[str]:
        if self._notices > _NOTICES_SHOWN:
            yield f"and {self._notices - _NOTICES_SHOWN:,} more notices"
        window = self.fold.window(self._intervals)
        parts = wording.activity(window.tables)
        parts += [f"{error.count:,} {error.name}" for error in real_errors(window.tables.errors)[:2]]
        if window.coverage_pct and window.coverage_pct < 100:
            parts.append(f"coverage {units.percent(window.coverage_pct)}")
        yield f"{', '.join(parts)} | {self._gpus()}"
        yield from map(_call_line, self._some_calls())
        self._intervals.clear()
        self._told_until_ns = self.fold.duration_ns
        self._new_calls = self._notices = 0

    def _gpus(self) -> str:
        samples = [gpu.history[-1] for gpu in self.fold.gpus.by_uuid.values() if gpu.history]
        if not samples:
            return "GPU n/a"
        reasons = sorted({reason for sample in samples for reason in wording.slowdowns(sample.throttle_reasons)})
        slowed = f", slowed by {', '.join(reasons)}" if reasons else ""
        if len(samples) > 1:
            return f"GPUs {' '.join(units.percent(sample.utilization_pct) for sample in samples)}{slowed}"
        (sample,) = samples
        readings = (
            units.percent(sample.utilization_pct),
            units.size(sample.memory_used_bytes),
            units.reading(sample.power_w, " W"),
            units.reading(sample.temperature_c, "°C"),
        )
        return f"GPU {', '.join(readings)}{slowed}"

    def _some_calls(self) -> list[Call]:
        """A failure if there is one, and then different calls each time, since a loop always ends on the same."""
        calls = self.fold.decode(self.fold.calls.last.last(min(self._new_calls, _CALLS_SEARCHED)))
        kinds = {(call.api, call.kernel or call.direction or "", call.code or 0): call for call in calls}
        ordered = [kinds[kind] for kind in sorted(kinds)]
        failures = [call for call in ordered if call.code]
        launches = [call for call in ordered if not call.code and call.operation == "launch"]
        others = [call for call in ordered if not call.code and call.operation != "launch"]
        self._turn += 1
        chosen = [group[self._turn % len(group)] for group in (failures, launches, others) if group]
        return sorted(chosen[:_CALLS_SHOWN], key=lambda call: call.at_s)


def _news(changes: list[Change], before: CurrentVerdict, now: CurrentVerdict) -> Iterator[str]:
    for change in changes:
        finding = change.finding
        if change.state == "cleared":
            yield f"CLEARED {finding.id}"
            continue
        yield f"{finding.severity.upper()} {finding.id}: {finding.title}"
        yield from (f"  why: {evidence}" for evidence in finding.evidence)
        yield f"  fix: {finding.fix}"
    if now.verdict != before.verdict and now.verdict != "problem":
        yield f"{now.verdict.upper()}: {now.inconclusive_reason or f'no problem in the last {now.window_s:.0f} s'}"


def _call_line(call: Call) -> str:
    parts = (
        call.api,
        wording.call_subject(call),
        wording.launch_shape(call),
        "" if call.stream == "0x0" else f"stream {call.stream}",
        "" if call.duration_ns is None else f"took {units.duration(call.duration_ns)}",
        wording.call_failure(call),
    )
    return "  e.g. " + " ".join(filter(None, parts))
