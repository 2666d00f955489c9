"""From the summaries of good runs to a baseline."""

from collections.abc import Sequence

from kubectl_gpudebug.analysis.model.limits import LEAST_DURATION_S, LEAST_TRACED_S
from kubectl_gpudebug.analysis.model.queries import is_long_enough, launch_rate, origin_of
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.rules.security import suspected_mining
from kubectl_gpudebug.analysis.security.approval import exactly
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.security import Baseline

_DIRECTIONS = ("HtoD", "DtoH", "DtoD", "PtoP")


def learn(summaries: Sequence[Summary]) -> Baseline:
    """Approves what any of them did, at the highest of their rates."""
    if any(finding.id == suspected_mining.RULE.id for summary in summaries for finding in summary.findings):
        raise GpuDebugError(
            "no baseline was saved, because it would approve a process that is suspected of mining",
            "Deal with that finding first, or learn from a pod that is known to be clean.",
        )
    usable = [summary for summary in summaries if _shows_work(summary)]
    if not usable:
        raise GpuDebugError(
            f"no baseline was saved, because less than {LEAST_DURATION_S:g} s of GPU work was traced",
            "Trace the job while it works, for long enough to see each of its phases, such as --duration 5m.",
        )
    kernels = {kernel.name for summary in usable for kernel in summary.kernels or () if kernel.named}
    programs = {path for summary in usable for process in summary.processes if (path := origin_of(process).executable)}
    rates = dict.fromkeys(_DIRECTIONS, 0.0)
    for summary in usable:
        for copy in summary.copies or ():
            if copy.direction in rates:
                rates[copy.direction] = max(rates[copy.direction], copy.bytes_per_s or 0.0)
        if summary.host and (sent := summary.host.network_sent_bytes_per_s) is not None:
            rates["network_sent"] = max(rates.get("network_sent", 0.0), sent)
    # With no name learnt, an empty list would flag the job's own kernels on the day that their names are found.
    return Baseline(
        kernels=tuple(map(exactly, sorted(kernels))) or None,
        programs=tuple(map(exactly, sorted(programs))) or None,
        bytes_per_s=tuple(rates.items()),
    )


def _shows_work(summary: Summary) -> bool:
    traced_s = summary.duration_s * (summary.tracer.coverage_pct or 0) / 100
    launching = launch_rate(summary.calls or ()) > 0
    return launching and is_long_enough(summary) and (summary.time.measured or traced_s >= LEAST_TRACED_S)
