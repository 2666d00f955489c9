"""`-o ndjson`: a line for each thing that happens, and then the summary."""

from collections.abc import Iterator
from typing import Any, TextIO

import msgspec
from msgspec.structs import asdict

from kubectl_gpudebug.analysis.live.watch import Change, CurrentVerdict, Watch
from kubectl_gpudebug.analysis.model.summary import SCHEMA, Summary
from kubectl_gpudebug.analysis.summarize import Fold
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import BlindSpot, Process, ProcessExit, Target, TraceEnd, TraceStart
from kubectl_gpudebug.views.ascii_json import in_ascii
from kubectl_gpudebug.views.json import summary_document

_MAX_HELD_CALLS = 200_000

_Fields = dict[str, Any]


def stream_ndjson(source: RecordSource, out: TextIO) -> Summary:
    watch = Watch()
    fold = watch.fold
    # Calls wait for their interval, which brings the names of their errors.
    held: list[EventBatch] = []

    def release() -> None:
        for batch in held:
            out.writelines(_line("call", asdict(call)) for call in fold.decode(batch))
        held.clear()

    for record in source:
        before = watch.current
        changes = watch.add(record)
        if isinstance(record, EventBatch) and record.packed:
            held.append(record)
        if isinstance(record, Interval | TraceEnd) or sum(map(len, held)) > _MAX_HELD_CALLS:
            release()
        out.writelines(_line(kind, fields) for kind, fields in _describe(record, fold))
        out.writelines(_line(kind, fields) for kind, fields in _news(changes, before, watch))
        out.flush()
    release()
    summary = fold.summary()
    out.write(_line("summary", summary_document(summary)))
    out.flush()
    return summary


def _describe(record: Record, fold: Fold) -> Iterator[tuple[str, _Fields]]:
    def at(at_ns: int) -> _Fields:
        return {"at_s": (at_ns - fold.start.at_ns) / 1e9 if fold.start else None}

    match record:
        case Target():
            yield "target", asdict(record)
        case TraceStart():
            yield "start", _without(record, "at_ns", "apis")
        case Process():
            yield "process", at(record.at_ns) | _without(record, "at_ns", "agent_pid")
        case ProcessExit():
            yield (
                "process_exit",
                at(record.at_ns) | {"id": record.process, "pid": fold.processes.pid_of(record.process)},
            )
        case Gpu():
            yield "gpu", asdict(record)
        case GpuSample():
            processes = None if record.processes is None else [asdict(process) for process in record.processes]
            yield "gpu_sample", at(record.at_ns) | _without(record, "at_ns") | {"processes": processes}
        case Xid():
            yield "xid", at(record.at_ns) | _without(record, "at_ns")
        case BlindSpot():
            yield "blind_spot", asdict(record)
        case Interval():
            window = fold.window([record])
            tracer = {
                "duration_s": window.duration_s,
                "overhead_pct": record.overhead_pct,
                "coverage_pct": window.coverage_pct,
                "dropped_events": record.dropped_events,
            }
            yield "interval", at(record.end_ns) | tracer | asdict(window.tables)


def _news(changes: list[Change], before: CurrentVerdict, watch: Watch) -> Iterator[tuple[str, _Fields]]:
    now, at = watch.current, {"at_s": watch.fold.duration_ns / 1e9}
    for change in changes:
        yield "finding", at | {"state": change.state} | asdict(change.finding)
    if now.verdict != before.verdict:
        yield "verdict", at | {name: getattr(now, name) for name in ("verdict", "inconclusive_reason", "window_s")}


def _without(record: Record, *names: str) -> _Fields:
    return {name: value for name, value in asdict(record).items() if name not in names}


def _line(kind: str, fields: _Fields) -> str:
    return in_ascii(msgspec.json.encode({"schema": SCHEMA, "type": kind} | fields).decode()) + "\n"
