"""Finds a surge of device-to-host copies in the timeline, and what the disk and the network did meanwhile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from kubectl_gpudebug.analysis.model.timeline import Span, length_s

FACTOR = 10
LEAST_BYTES = 64 << 20
LEAST_BYTES_PER_S = 4 << 20
LEAST_HISTORY_S = 0.9  # two intervals, which may each fall short of half a second
BASELINE_WINDOW_S = 60.0
AFTERMATH_S = 30.0
LEAST_RHYTHM_BURSTS = 3


@dataclass(frozen=True)
class Outflow:
    extra_bytes: float
    usual_bytes: float  # what the same time would have carried anyway


@dataclass(frozen=True)
class Spike:
    size_bytes: int
    duration_s: float
    watched_s: float  # from its start until the end of its aftermath
    usual_bytes_per_s: float
    from_baseline: bool
    sent: Outflow | None
    written: Outflow | None


def find_spike(spans: Sequence[Span], baseline_bytes_per_s: Mapping[str, float]) -> Spike | None:
    if sum(map(_downloaded_bytes, spans)) < LEAST_BYTES:
        return None
    expected = baseline_bytes_per_s.get("DtoH")
    high = _above_history(spans) if expected is None else _above_baseline(spans, expected)
    size_bytes = sum(_downloaded_bytes(spans[index]) for index in high)
    if size_bytes < LEAST_BYTES:
        return None

    before, during = spans[: high[0]], _with_aftermath(spans, set(high))
    usual = (
        sum(map(_downloaded_bytes, before)) / sum(span.traced_s for span in before) if expected is None else expected
    )
    return Spike(
        size_bytes=size_bytes,
        duration_s=length_s([spans[index] for index in high]),
        watched_s=length_s(during),
        usual_bytes_per_s=usual,
        from_baseline=expected is not None,
        sent=_outflow("network_sent", before, during, baseline_bytes_per_s),
        written=_outflow("disk_written", before, during, baseline_bytes_per_s),
    )


def _above_baseline(spans: Sequence[Span], expected_bytes_per_s: float) -> list[int]:
    high = [index for index, span in enumerate(spans) if _exceeds(span, expected_bytes_per_s)]
    # The baseline is a mean, which a job that copies in bursts exceeds in every burst.
    window_s = min(BASELINE_WINDOW_S, sum(span.traced_s for span in spans))
    size_bytes = sum(_downloaded_bytes(spans[index]) for index in high)
    return high if size_bytes >= FACTOR * expected_bytes_per_s * window_s else []


def _above_history(spans: Sequence[Span]) -> list[int]:
    high = []
    calm_s = traced_s = 0.0
    calm_bytes = calm_launches = 0
    for index, span in enumerate(spans):
        size_bytes, launches = _downloaded_bytes(span), span.launches
        # A server that gets ten times the requests returns ten times the results.
        out_of_proportion = not launches or size_bytes * calm_launches > FACTOR * calm_bytes * launches
        if calm_s >= LEAST_HISTORY_S and traced_s and _exceeds(span, calm_bytes / traced_s) and out_of_proportion:
            high.append(index)
        elif span.traced_ns:
            calm_s += span.duration_ns / 1e9
            traced_s += span.traced_s
            calm_bytes += size_bytes
            calm_launches += launches
    return [] if _is_rhythm(high) else high


def _is_rhythm(high: Sequence[int]) -> bool:
    """Bursts that have recurred since the trace began are the run so far."""
    starts = [index for before, index in pairwise([-2, *high]) if index > before + 1]
    if len(starts) < LEAST_RHYTHM_BURSTS:
        return False
    return starts[0] <= 1.5 * (starts[-1] - starts[0]) / (len(starts) - 1)


def _with_aftermath(spans: Sequence[Span], high: set[int]) -> list[Span]:
    chosen = []
    left_s = 0.0
    for index, span in enumerate(spans):
        if index in high or left_s > 0:
            chosen.append(span)
            left_s = AFTERMATH_S if index in high else left_s - span.duration_ns / 1e9
    return chosen


def _outflow(kind: str, before: Sequence[Span], during: Sequence[Span], known: Mapping[str, float]) -> Outflow | None:
    if not any(kind in span.host_bytes for span in during):
        return None
    sampled = [span for span in before if kind in span.host_bytes]
    earlier = sum(span.host_bytes[kind] for span in sampled) / (length_s(sampled) or 1)
    usual_bytes = max(earlier, known.get(kind, 0.0)) * length_s(during)
    return Outflow(max(0.0, sum(span.host_bytes[kind] for span in during) - usual_bytes), usual_bytes)


def _exceeds(span: Span, usual_bytes_per_s: float) -> bool:
    least_bytes = max(FACTOR * usual_bytes_per_s, LEAST_BYTES_PER_S) * span.traced_s
    return 0 < least_bytes <= _downloaded_bytes(span)


def _downloaded_bytes(span: Span) -> int:
    return span.copied_bytes["DtoH"]
