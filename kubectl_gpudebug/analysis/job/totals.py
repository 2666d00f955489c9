"""The figures of several pods as those of one summary."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import fields, replace

from kubectl_gpudebug.analysis.model.summary import Summary, TracerSummary
from kubectl_gpudebug.analysis.model.time_split import TimeSplit
from kubectl_gpudebug.records.trace import Target
from kubectl_gpudebug.text.units import listed

_Row = TypeVar("_Row", bound=msgspec.Struct)

_NOT_ADDITIVE = ("p50_ns", "p99_ns")


def add_up(namespace: str, summaries: Sequence[Summary]) -> Summary:
    """With no verdict yet."""
    times = [summary.time for summary in summaries if summary.time.gpu_busy_pct is not None]
    return Summary(
        target=Target(namespace=namespace),
        started_unix_ns=min((each.started_unix_ns for each in summaries if each.started_unix_ns), default=None),
        duration_s=max(summary.duration_s for summary in summaries),
        time=min(times, key=lambda time: time.gpu_busy_pct or 0, default=TimeSplit()),
        calls=_table([summary.calls for summary in summaries], "api", "operation"),
        kernels=_table([summary.kernels for summary in summaries], "name", "named"),
        copies=_table([summary.copies for summary in summaries], "direction", order="bytes"),
        errors=_table([summary.errors for summary in summaries], "api", "code", "name"),
        gpus=tuple({gpu.uuid: gpu for summary in summaries for gpu in summary.gpus}.values()),
        processes=tuple(process for summary in summaries for process in summary.processes),
        blind_spots=_blind_spots(summaries),
        tracer=_tracer([summary for summary in summaries if summary.tracer.attach_method]),
        end=None,
    )


def _table(tables: Sequence[Sequence[_Row] | None], *key: str, order: str = "count") -> tuple[_Row, ...] | None:
    if all(table is None for table in tables):
        return None
    alike: dict[tuple[object, ...], list[_Row]] = defaultdict(list)
    for row in (row for table in tables for row in table or ()):
        alike[tuple(getattr(row, name) for name in key)].append(row)
    names = [field.name for rows in list(alike.values())[:1] for field in fields(rows[0]) if field.name not in key]
    merged = (replace(rows[0], **{name: _sum(rows, name) for name in names}) for rows in alike.values())
    return tuple(sorted(merged, key=lambda row: -getattr(row, order)))


def _sum(rows: Sequence[msgspec.Struct], name: str) -> Any:
    values = [getattr(row, name) for row in rows]
    if len(rows) == 1 or all(value is None for value in values):
        return values[0]
    if name == "estimated_count_range":
        return _range(rows)
    if name.startswith("estimated_"):  # a pod that was traced in full has no estimate, and needs none
        return sum(getattr(row, name) or getattr(row, name.removeprefix("estimated_")) for row in rows)
    return None if name in _NOT_ADDITIVE or None in values else round(sum(values), 3)


def _range(rows: Sequence[Any]) -> tuple[int, int] | None:
    ranges = [row.estimated_count_range if row.estimated_count else (row.count, row.count) for row in rows]
    return None if None in ranges else (sum(low for low, _ in ranges), sum(high for _, high in ranges))


def _blind_spots(summaries: Sequence[Summary]) -> tuple[str, ...]:
    traced = sum(summary.tracer.attach_method is not None for summary in summaries)
    pods: dict[str, list[str]] = defaultdict(list)
    for summary in summaries:
        for text in summary.blind_spots:
            pods[text].append(summary.target.pod or "")
    by_reach = sorted(pods.items(), key=lambda pair: -len(pair[1]))
    return tuple(text if len(names) >= traced else f"{listed(names)}: {text}" for text, names in by_reach)


def _tracer(summaries: Sequence[Summary]) -> TracerSummary:
    tracers = [summary.tracer for summary in summaries]
    users = [summary.tracer for summary in summaries if _may_use_cuda(summary)] or tracers
    costliest = max(
        (each for each in tracers if each.overhead_pct is not None),
        key=lambda each: each.overhead_pct or 0,
        default=None,
    )
    return TracerSummary(
        overhead_pct=costliest.overhead_pct if costliest else None,
        quota_overhead_pct=costliest.quota_overhead_pct if costliest else None,
        coverage_pct=min((each.coverage_pct for each in users if each.coverage_pct is not None), default=None),
        dropped_events=sum(each.dropped_events for each in tracers),
        attach_method=_shared(each.attach_method for each in tracers),
        return_probes=_shared(each.return_probes for each in tracers),
        agent_version=_shared(each.agent_version for each in tracers),
        kernel=_shared(each.kernel for each in tracers),
        machine=_shared(each.machine for each in tracers),
    )


def _may_use_cuda(summary: Summary) -> bool:
    return summary.calls != () or any(process.activity.waiting_in for process in summary.processes)


def _shared(values: Iterable[Any]) -> Any:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
