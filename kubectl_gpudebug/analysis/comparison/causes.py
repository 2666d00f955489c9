"""What accounts for a gap.

For the work that the slower side did, the faster would have needed `progress` times its own share of each part of the
time split. What the slower spent beyond that is the part's excess, and the three excesses sum to the gap. The
slower's findings then say what lies behind each.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from kubectl_gpudebug.analysis.causes.serving import listening_ports
from kubectl_gpudebug.analysis.comparison.gap import UPLOADS, Gap
from kubectl_gpudebug.analysis.comparison.side import Side
from kubectl_gpudebug.analysis.comparison.step_size import step_sizes, upload_ratio
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.rule import Loss, TimePart
from kubectl_gpudebug.analysis.rules.slowdowns import cpu_throttled, input_starved
from kubectl_gpudebug.text import units

LEAST_SHARE_PCT = 3.0
_EAGER_FACTOR = 3  # a graph stands for many launches


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # a finding's, or one of those below
    title: str
    share_pct: float | None  # of the slower side's wall time; an estimate
    evidence: tuple[str, ...]
    fix: str


def find_causes(gap: Gap) -> tuple[Difference, ...]:
    """The largest first."""
    if gap.slower.stopped:
        return (_from_finding(gap, next(each for each in gap.slower.losses if each[1].stopped), gap.lost_pct),)
    causes: dict[str, Difference] = {}
    for cause in _by_part(gap):
        key = cause.title if cause.id == input_starved.RULE.id else cause.id  # it has a finding for each cause
        earlier = causes.get(key)
        total_pct = (cause.share_pct or 0) + (earlier.share_pct or 0 if earlier else 0)
        causes[key] = replace(earlier or cause, share_pct=round(total_pct, 1))
    for finding, loss in gap.slower.losses:
        told = any(each.id == finding.id for each in causes.values()) or (
            finding.cause == "graphs-off" and "eager-launches" in causes
        )
        if not told and not gap.faster.has(finding.id):
            # Once the parts are accounted for, its cost would be counted twice.
            cost_pct = None if causes or finding.cost_pct is None else round(min(finding.cost_pct, gap.lost_pct), 1)
            causes[finding.id] = _from_finding(gap, (finding, loss), cost_pct)
    return tuple(sorted(causes.values(), key=lambda cause: -(cause.share_pct or 0)))


def gpu_excess_pct(gap: Gap) -> float:
    return _excess_pct(gap, gap.slower.device_busy_pct, gap.faster.device_busy_pct)


def _by_part(gap: Gap) -> Iterator[Difference]:
    slow, fast = gap.slower.summary.time, gap.faster.summary.time
    if (share_pct := _excess_pct(gap, slow.host_stall_pct, fast.host_stall_pct)) >= LEAST_SHARE_PCT:
        contrast = _contrast(gap, "Host stalls take", slow.host_stall_pct, fast.host_stall_pct)
        yield from _behind_stalls(gap, share_pct, contrast)
    if (share_pct := _excess_pct(gap, slow.between_calls_pct, fast.between_calls_pct)) >= LEAST_SHARE_PCT:
        contrast = _contrast(gap, "Gaps between calls take", slow.between_calls_pct, fast.between_calls_pct)
        yield _between_calls(gap, share_pct, contrast)
    if (share_pct := gpu_excess_pct(gap)) >= LEAST_SHARE_PCT:
        if finding := _behind(gap.slower, "busy"):
            yield _from_finding(gap, finding, share_pct)
        elif gap.measure is not UPLOADS and gap.slower.summary.time.measured and gap.faster.summary.time.measured:
            yield _kernel_time(gap, min(share_pct, gap.lost_pct))
        else:
            yield from _step_size(gap, share_pct)


def _behind_stalls(gap: Gap, share_pct: float, contrast: str) -> Iterator[Difference]:
    """Several causes of stalls share the excess, each by what it costs beyond the same cause on the faster side."""
    if not (first := _behind(gap.slower, "stalls")):
        yield _stalls(gap, share_pct, contrast)
        return
    alike = {found[0].cause: found for found in reversed(gap.slower.losses) if found[0].id == first[0].id}
    faster_pct = {each.cause: each.cost_pct or 0 for each, _ in gap.faster.losses if each.id == first[0].id}
    excesses = {
        cause: max(0.0, (finding.cost_pct or 0) - gap.progress * faster_pct.get(cause, 0))
        for cause, (finding, _) in alike.items()
    }
    if len(alike) == 1 or not (whole := sum(excesses.values())):
        yield _from_finding(gap, first, share_pct, contrast)
        return
    for cause, excess in excesses.items():
        if share_pct * excess / whole >= LEAST_SHARE_PCT:
            yield _from_finding(gap, alike[cause], share_pct * excess / whole)


def _excess_pct(gap: Gap, slow_pct: float | None, fast_pct: float | None) -> float:
    return 0.0 if slow_pct is None or fast_pct is None else slow_pct - gap.progress * fast_pct


def _contrast(gap: Gap, what: str, slow_pct: float | None, fast_pct: float | None) -> str:
    line = f"{what} {units.percent(slow_pct)} of its time, against {units.percent(fast_pct)} in {gap.faster.name}"
    if (slow_pct or 0) <= (fast_pct or 0) and gap.progress:
        line += f", which does {1 / gap.progress:.1f} times the work"
    return line


def _behind(side: Side, part: TimePart) -> tuple[Finding, Loss] | None:
    return next((each for each in side.losses if part in each[1].parts), None)


def _from_finding(
    gap: Gap, found: tuple[Finding, Loss], share_pct: float | None, contrast: str | None = None
) -> Difference:
    finding, loss = found
    return Difference(
        id=finding.id,
        title=f"{gap.slower.name} {loss.by_cause.get(finding.cause, loss.headline)}",
        share_pct=share_pct,
        evidence=(contrast or finding.title, *finding.evidence),
        fix=finding.fix,
    )


def _stalls(gap: Gap, share_pct: float, contrast: str) -> Difference:
    processes = gap.slower.summary.processes
    places = [process.python.stalls[0].place for process in processes if process.python and process.python.stalls]
    fix = "Find what the host does in the stalls, such as loading data, logging or waiting, and overlap or shorten it."
    if any(map(listening_ports, processes)):
        fix = f"It listens on a port: if it is a server, check that it gets as many requests. If not: {fix}"
    return Difference(
        id="host-stalls",
        title=f"{gap.slower.name} stalls more on the host",
        share_pct=share_pct,
        evidence=(contrast, *(f"In the stalls the thread was mostly in {place}" for place in places[:1])),
        fix=fix,
    )


def _between_calls(gap: Gap, share_pct: float, contrast: str) -> Difference:
    slow, fast = gap.slower.load, gap.faster.load
    rates = (
        f"It makes {units.rate(slow.launches_per_s)} launches, {units.rate(slow.graphs_per_s)} graph replays and "
        f"{units.rate(slow.syncs_per_s)} syncs a second, against {units.rate(fast.launches_per_s)}, "
        f"{units.rate(fast.graphs_per_s)} and {units.rate(fast.syncs_per_s)}"
    )
    finding = _behind(gap.slower, "between-calls")
    replays_fewer = (fast.graphs_per_s or 0) * gap.progress > _EAGER_FACTOR * (slow.graphs_per_s or 0)
    launches_more = (slow.launches_per_s or 0) > _EAGER_FACTOR * (fast.launches_per_s or 0) * gap.progress
    if replays_fewer and launches_more and not gap.slower.has(cpu_throttled.RULE.id):
        return Difference(
            id="eager-launches",
            title=f"{gap.slower.name} launches kernels one by one, where {gap.faster.name} replays CUDA graphs",
            share_pct=share_pct,
            evidence=(contrast, rates),
            fix="Turn graphs on there too: look for --enforce-eager, or for a failed capture in its log.",
        )
    if finding:
        return _from_finding(gap, finding, share_pct, contrast)
    return Difference(
        id="between-calls",
        title=f"{gap.slower.name} loses more time between calls",
        share_pct=share_pct,
        evidence=(contrast, rates),
        fix="Look for a slower or busier CPU, a smaller batch, or more syncs and copies in each step.",
    )


def _kernel_time(gap: Gap, share_pct: float) -> Difference:
    """Which classes of kernels take longer over the same work."""

    def shares_pct(side: Side) -> dict[str, float]:
        return {
            row.name: row.share_pct * (side.device_busy_pct or 0) / 100 for row in side.summary.kernel_classes or ()
        }

    slow, fast = shares_pct(gap.slower), shares_pct(gap.faster)
    excess = sorted(((pct - gap.progress * fast.get(name, 0), name) for name, pct in slow.items()), reverse=True)
    classes = ", ".join(f"{name} {units.percent(pct)}" for pct, name in excess[:3] if pct >= 1)
    return Difference(
        id="kernel-time",
        title=f"{gap.slower.name} spends more GPU time on each step",
        share_pct=share_pct,
        evidence=(f"Of its time, the part beyond what {gap.faster.name} would need, by class of kernel: {classes}",),
        fix="Compare their input sizes, their precision, and the work that each step repeats.",
    )


def larger_inputs(one: Side, other: Side) -> tuple[Difference, ...]:
    """Of the side whose steps take in more, if one's do."""
    factor = upload_ratio(one, other)
    if not factor or step_sizes(one, other) != "inputs":
        return ()
    larger = Difference(
        id="larger-inputs",
        title=f"{(one if factor > 1 else other).name} does more work in each step",
        share_pct=None,
        evidence=(f"It uploads {max(factor, 1 / factor):.1f} times as much for each step",),
        fix="Compare their batch sizes and input lengths. Fewer, larger steps need not be a fault.",
    )
    return (larger,)


def _step_size(gap: Gap, share_pct: float) -> Iterator[Difference]:
    """The slower's GPU takes longer over the same data, or over a step that holds more."""
    factor = upload_ratio(gap.slower, gap.faster) or 1
    if gap.measure is UPLOADS and factor < 1:
        yield Difference(
            id="smaller-steps",
            title=f"{gap.slower.name} needs more GPU time for the same data, in smaller steps",
            share_pct=share_pct,
            evidence=(f"Its steps upload {units.percent(100 * factor)} of what those of {gap.faster.name} do",),
            fix="Compare their batch sizes: small kernels use a GPU poorly, and each step runs the optimiser.",
        )
    else:
        yield from (replace(each, share_pct=share_pct) for each in larger_inputs(gap.slower, gap.faster))
