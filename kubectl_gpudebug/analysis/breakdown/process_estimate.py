"""One process's pace: its exact totals, divided as the model of its queue says."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.call_time import SHORTEST_SILENCE_NS, CallTime, Shares
from kubectl_gpudebug.analysis.breakdown.call_sample import Run
from kubectl_gpudebug.analysis.breakdown.kernel_lengths import Families
from kubectl_gpudebug.analysis.breakdown.queue_model import Fit, fit_queue, fit_totals, surely_idle
from kubectl_gpudebug.analysis.breakdown.steps import calls_per_step
from kubectl_gpudebug.analysis.breakdown.submissions import Stretch
from kubectl_gpudebug.analysis.model.time_split import ProcessPace, TimeSplit
from kubectl_gpudebug.records.apis import Api

_LEAST_SAMPLED_CALLS = 8
_MOST_CUT_FACTOR = 4
_MOST_UNEXPLAINED = 0.15


def split(busy_pct: float, between_calls_pct: float) -> TimeSplit:
    busy = round(busy_pct * 10)
    between = max(0, min(1000 - busy, round(between_calls_pct * 10)))
    return TimeSplit(
        gpu_busy_pct=busy / 10, host_stall_pct=(1000 - busy - between) / 10, between_calls_pct=between / 10
    )


@dataclass
class Model:
    """A process's sampled calls and totals at one moment. Fitting is slow, so it is put off and done once."""

    process: int
    apis: Sequence[Api]
    runs: Sequence[Run]
    families: Families
    shares: Shares
    _fitted: tuple[float | None, Fit] | None = None

    @cached_property
    def stretches(self) -> list[Stretch]:
        found = [stretch for run in self.runs for stretch in run.stretches(self.process, self.apis, self.families)]
        return found if sum(stretch.calls for stretch in found) >= _LEAST_SAMPLED_CALLS else []

    @cached_property
    def calls_per_step(self) -> float | None:
        return calls_per_step(self.stretches)

    @cached_property
    def _ns_per_call(self) -> float:
        """Outside gaps."""
        spent_ns = sum(stretch.duration_ns - stretch.gap_ns for stretch in self.stretches)
        return spent_ns / sum(stretch.calls for stretch in self.stretches)

    @cached_property
    def surely_idle(self) -> Fit:
        return surely_idle(self.stretches)

    @cached_property
    def _holds_silences(self) -> bool:
        gaps_ns = [each.gap_ns for stretch in self.stretches for each in stretch.submissions if each.gap_ns]
        return 2 * sum(gap_ns for gap_ns in gaps_ns if gap_ns >= SHORTEST_SILENCE_NS) > sum(gaps_ns)

    def adjusted(self, shares: Shares) -> Shares:
        """A whole interval without a call counts as idle, unless the model has such gaps to judge it by."""
        if shares.windowed:
            return self._with_cut_gaps(shares)
        ended = shares.silent - shares.still_silent if self._holds_silences else 0
        return replace(shares, gaps=shares.gaps + ended, silent=shares.silent - ended)

    def _with_cut_gaps(self, shares: Shares) -> Shares:
        """What the calls and the short times between them do not fill was a gap that began or ended untraced."""
        unfilled = 1 - shares.silent - max(shares.waits, shares.calls_per_ns * self._ns_per_call)
        return replace(shares, gaps=max(shares.gaps, min(unfilled, shares.gaps * _MOST_CUT_FACTOR)))

    def fit(self, busy_pct: float | None) -> Fit:
        if self._fitted is None or self._fitted[0] != busy_pct:
            if busy_pct is None:
                self._fitted = None, self.surely_idle
            else:
                gaps, empty, _ = _while_calling(self.adjusted(self.shares), busy_pct)
                self._fitted = busy_pct, fit_queue(self.stretches, gaps, empty)
        return self._fitted[1]


def pace_of(host: CallTime, model: Model | None, busy_pct: float | None, busy_then_pct: float | None) -> ProcessPace:
    """`busy_then_pct` is the GPU's utilisation up to the moment of `model`."""
    model = model if model and model.stretches else None
    shares = model.adjusted(host.shares()) if model else host.shares()
    step_calls = model.calls_per_step if model else None
    steps_per_s = host.calls_per_s(host.calls / step_calls) if step_calls else None
    pace = ProcessPace(steps_per_s=steps_per_s, from_events=bool(model))
    if host.calls and not host.timed:
        return pace
    pace = replace(pace, threads=host.threads(), traced_s=round(host.traced_ns / 1e9, 3), pause_pct=host.pause_pct())
    if busy_pct is None:
        if model is None:
            return pace
        fit = model.fit(None)
        least_pct = round(100 * shares.gaps * fit.idle_in_gaps, 1) if fit.typical_stall_ns else 0.0
        return _with_stalls(replace(pace, least_stall_pct=least_pct), fit, host, shares)

    if model and busy_then_pct is not None:
        fit = model.fit(busy_then_pct)
    else:
        fit = fit_totals(*_while_calling(shares, busy_pct))
    sure = model.surely_idle.idle_in_gaps if model and model.surely_idle.typical_stall_ns else 0.0
    between, copying, starved = (round(100 * share, 1) for share in _between_calls(shares, fit, busy_pct, sure))
    pace = replace(pace, time=split(busy_pct, between), copying_pct=copying, starved_pct=starved)
    return _with_stalls(pace, fit, host, shares)


def _while_calling(shares: Shares, busy_pct: float) -> tuple[float, float, float]:
    """The shares of gaps, of an empty queue and of waits, leaving out the intervals without a call."""
    calling = max(1e-9, 1 - shares.silent)
    empty = max(0.0, 1 - busy_pct / 100 - shares.silent - shares.copies)
    return shares.gaps / calling, empty / calling, shares.waits / calling


def _between_calls(shares: Shares, fit: Fit, busy_pct: float, sure: float) -> tuple[float, float, float]:
    """The share of time that the GPU was idle outside gaps, and the parts of that in which it copied and starved.

    `sure` is the part of the gaps that is idle however long kernels take.
    """
    idle = max(0.0, 1 - busy_pct / 100 - shares.silent)
    elsewhere = 1 - shares.silent - shares.gaps
    stalled, starved = shares.gaps * fit.idle_in_gaps, elsewhere * fit.idle_elsewhere
    if stalled + starved > idle:
        stalled = max(stalled * idle / (stalled + starved), min(idle, stalled, shares.gaps * sure))
        starved = idle - stalled
    # What an empty queue does not explain was spent on copies, if there were enough of them.
    copying = max(0.0, min(idle - stalled - starved, shares.slowest_copies))
    between = min(idle - stalled, elsewhere + copying)
    if between - copying - starved > max(starved, _MOST_UNEXPLAINED):
        # The host waited long for a GPU that NVML calls idle. The model does not fit, so it lays no blame.
        return between, min(copying, shares.copies), 0.0
    return between, copying, starved


def _with_stalls(pace: ProcessPace, fit: Fit, host: CallTime, shares: Shares) -> ProcessPace:
    gap_share = shares.gaps + shares.silent
    if fit.stalls_per_gap_s is not None:
        per_s = round(fit.stalls_per_gap_s * gap_share, 2)
        return replace(
            pace,
            stalls_per_s=per_s if shares.windowed else min(per_s, host.per_s(host.gap_count)),
            typical_stall_ns=fit.typical_stall_ns,
            upload_after_stall_bytes=fit.upload_bytes,
        )
    if pace.from_events or not host.gap_count or not pace.time.host_stall_pct:
        return pace
    mean_ns = round(gap_share * host.traced_ns / host.gap_count)
    return replace(pace, stalls_per_s=host.per_s(host.gap_count), typical_stall_ns=mean_ns)
