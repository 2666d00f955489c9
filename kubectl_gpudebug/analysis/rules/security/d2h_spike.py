"""Far more than usual is copied off the GPU. Where it goes next tells a checkpoint from data leaving the pod."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Severity, Subject
from kubectl_gpudebug.analysis.model.queries import process_label, subject_of
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.analysis.model.summary import ProcessSummary
from kubectl_gpudebug.analysis.security.downloads import Outflow, Spike, find_spike
from kubectl_gpudebug.analysis.security.provenance import connections, sighted
from kubectl_gpudebug.records.security import Baseline, Sightings
from kubectl_gpudebug.text import units

LEAST_SHARE = 0.25  # of the spike, which leaves room for compression and for a slow link
LEAST_RISE = 0.5  # over the usual traffic, which for gradients on a socket varies by more than a spike
MOST_NODE_SHARE = 2.0
LEAST_UNEXPLAINED_S = 2.0


def check(evidence: Evidence) -> Iterator[Finding]:
    summary = evidence.summary
    spike = find_spike(evidence.timeline, dict((evidence.latest(Baseline) or Baseline()).bytes_per_s))
    if not spike:
        return
    node_network = bool(summary.host and summary.host.host_network)
    severity, outcome, fix = _reading(spike, node_network)
    at_least = "" if summary.tracer.coverage_pct == 100 else "At least "
    usual = "in the baseline" if spike.from_baseline else "before"
    rates = (
        f"{units.throughput(spike.size_bytes / spike.duration_s)} for {spike.duration_s:.1f} s, against "
        f"{units.throughput(spike.usual_bytes_per_s)} {usual}"
    )
    if reader := max(summary.processes, key=_downloaded_bytes, default=None):
        rates += f"; most by {process_label(reader)} (connections: {connections(reader)})"
    outflows = (
        f"Beyond the usual, {_extra(spike.written)} went to disk and {_extra(spike.sent)} to the "
        f"{'network of the whole node' if node_network else 'network'}"
    )
    yield Finding(
        id=RULE.id,
        severity=severity,
        title=f"{at_least}{units.size(spike.size_bytes)} was copied off the GPU{outcome}",
        evidence=(rates, outflows, *sighted(evidence.latest(Sightings))),
        fix=fix,
        subject=subject_of(reader) if reader else Subject(),
    )


def _reading(spike: Spike, node_network: bool) -> tuple[Severity, str, str]:
    # The node's counters hold other pods' traffic, so there only a like amount is taken for ours.
    others = node_network and spike.sent and spike.sent.extra_bytes > MOST_NODE_SHARE * spike.size_bytes
    if _accounts_for(spike.sent, spike) and not others:
        return (
            "warning",
            f", and {_extra(spike.sent)} was sent over the network",
            "Check where it went. A checkpoint to a network filesystem or an object store looks the same; if the "
            "peer is neither, cut the pod's egress with a NetworkPolicy and keep a recording (--record).",
        )
    if _accounts_for(spike.written, spike):
        return "info", " and written to disk, like a checkpoint", "Nothing, if the job saves checkpoints."
    # The write follows the copy, so it gets time to show.
    if spike.from_baseline and spike.watched_s >= LEAST_UNEXPLAINED_S:
        return (
            "warning",
            ", far above the baseline",
            "Find out what reads it. If the job is meant to, raise DtoH in the baseline file.",
        )
    return (
        "info",
        ", far more than usual",
        "Nothing, if the job offloads to host memory or is saving a checkpoint. Trace for longer to see where it goes.",
    )


def _accounts_for(outflow: Outflow | None, spike: Spike) -> bool:
    if outflow is None:
        return False
    return outflow.extra_bytes >= max(LEAST_SHARE * spike.size_bytes, LEAST_RISE * outflow.usual_bytes)


def _extra(outflow: Outflow | None) -> str:
    return units.size(outflow.extra_bytes if outflow else None)


def _downloaded_bytes(process: ProcessSummary) -> int:
    return sum(copy.bytes for copy in process.copies or () if copy.direction == "DtoH")


RULE = Rule("d2h-spike", Kind.RISK, check, security=True, counters=("link",))
