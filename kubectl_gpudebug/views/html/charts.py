"""The timeline, as the outlines of SVG charts. What was not seen is a break in the line, never a zero."""

import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kubectl_gpudebug.analysis.model.summary import GpuSummary
from kubectl_gpudebug.analysis.model.timeline import GpuSpan, Span
from kubectl_gpudebug.text import units
from kubectl_gpudebug.views import wording

WIDTH, HEIGHT = 1000, 100

_Reading = Callable[[Span], float | None]
_Format = Callable[[float | None], str]


class Column(NamedTuple):
    x: float
    width: float
    tip: str


class Chart(NamedTuple):
    title: str
    kind: str  # chooses the colour
    mean: str
    top: str
    line: str
    area: str
    columns: Sequence[Column]


def charts(spans: Sequence[Span], gpus: Sequence[GpuSummary]) -> list[Chart]:
    spans = _evened(spans)
    drawn = (_chart(spans, *series) for series in _series(gpus))
    return [chart for chart in drawn if chart]


def ticks(spans: Sequence[Span]) -> list[str]:
    """Labels at equal distances, from the start to the end."""
    duration_s = sum(span.duration_ns for span in spans) / 1e9
    return [
        units.clock(at_s) if duration_s >= 120 else wording.seconds(at_s, duration_s)
        for at_s in (duration_s * n / 4 for n in range(5))
    ]


def _evened(spans: Sequence[Span]) -> list[Span]:
    """Copies, without the stubs at either end, whose rates would set the scale."""
    least_ns = max(1, statistics.median([span.duration_ns for span in spans] or [0]) / 2)
    evened: list[Span] = []
    for span in spans:
        if not evened or min(span.duration_ns, evened[-1].duration_ns) >= least_ns:
            evened.append(Span())
        evened[-1].merge(span)
    # A gap is counted when it ends, so it may reach back into earlier spans.
    earlier_ns = 0
    for span in reversed(evened):
        gap_ns = span.gap_ns + earlier_ns
        span.gap_ns = min(gap_ns, span.traced_ns)
        earlier_ns = gap_ns - span.gap_ns
    return [span for span in evened if span.duration_ns]


def _gap_pct(span: Span) -> float | None:
    """With no call and no gap, the process is in a gap or a call whose end was not seen."""
    return 100 * span.gap_ns / span.traced_ns if span.traced_ns and (span.gap_ns or span.calls.total()) else None


def _series(gpus: Sequence[GpuSummary]) -> Iterator[tuple[str, str, _Reading, _Format, float | None]]:
    """Title, kind, reading, format, and the top of a fixed scale. Without one, a series of zeros is left out."""
    for gpu in gpus:
        name = f"GPU {wording.gpu_number(gpu, gpus)}"
        yield f"{name} utilisation", "busy", _of(gpu, lambda seen: seen.utilization_pct.value), units.percent, 100
        yield (
            f"{name} memory",
            "memory",
            _of(gpu, lambda seen: seen.memory_used_bytes.value),
            units.size,
            gpu.memory_total_bytes,
        )
        yield f"{name} clock held back", "error", _of(gpu, _slowed_pct), units.percent, None
    yield "In gaps of 1 ms or more", "stall", _gap_pct, units.percent, 100
    yield "Launches a second", "calls", _per_s(lambda span: span.calls["launch"]), units.rate, None
    yield "Graphs a second", "calls", _per_s(lambda span: span.calls["graph"]), units.rate, None
    yield "Syncs a second", "calls", _per_s(lambda span: span.calls["sync"]), units.rate, None
    yield "Collectives a second", "calls", _per_s(lambda span: span.calls["collective"]), units.rate, None
    yield "Host to GPU", "copy", _per_s(lambda span: span.copied_bytes["HtoD"]), units.throughput, None
    yield "GPU to host", "copy", _per_s(lambda span: span.copied_bytes["DtoH"]), units.throughput, None
    yield "Failed calls a second", "error", _per_s(lambda span: span.errors), units.rate, None
    for kind in ("disk_read", "disk_written", "network_received", "network_sent"):
        yield kind.replace("_", " ").capitalize(), "host", _host_rate(kind), units.throughput, None


def _of(gpu: GpuSummary, reading: Callable[[GpuSpan], float | None]) -> _Reading:
    return lambda span: reading(span.gpus[gpu.uuid]) if gpu.uuid in span.gpus else None


def _slowed_pct(seen: GpuSpan) -> float | None:
    slowed = (seen.throttled_samples[reason] for reason in wording.slowdowns(seen.throttled_samples))
    return 100 * max(slowed, default=0) / seen.samples if seen.samples else None


def _per_s(count: Callable[[Span], int]) -> _Reading:
    return lambda span: count(span) / span.coverage / span.duration_ns * 1e9 if span.coverage else None


def _host_rate(kind: str) -> _Reading:
    return lambda span: span.host_bytes[kind] / span.duration_ns * 1e9 if kind in span.host_bytes else None


def _chart(
    spans: Sequence[Span], title: str, kind: str, reading: _Reading, show: _Format, scale: float | None
) -> Chart | None:
    edges_ns = [0, *itertools.accumulate(span.duration_ns for span in spans)]
    steps = [
        (start, end, reading(span)) for (start, end), span in zip(itertools.pairwise(edges_ns), spans, strict=True)
    ]
    seen = [(start, end, value) for start, end, value in steps if value is not None]
    top = max([scale or 0, *(value for _, _, value in seen)])
    if not seen or top <= 0:
        return None

    def x(at_ns: int) -> float:
        return round(WIDTH * at_ns / edges_ns[-1], 1)

    line = area = ""
    reached_ns = None
    for start, end, value in seen:
        y = round(HEIGHT * (1 - value / top), 1)
        line += f"V{y}H{x(end)}" if start == reached_ns else f"M{x(start)} {y}H{x(end)}"
        area += f"M{x(start)} {HEIGHT}V{y}H{x(end)}V{HEIGHT}Z"
        reached_ns = end
    mean = sum((end - start) * value for start, end, value in seen) / sum(end - start for start, end, _ in seen)
    columns = [
        Column(
            x(start), round(x(end) - x(start), 1), f"{wording.seconds(start / 1e9, edges_ns[-1] / 1e9)}: {show(value)}"
        )
        for start, end, value in steps
    ]
    return Chart(title, kind, show(mean), show(top), line, area, columns)
