"""A process mines, going by its kernels' names, its behaviour and whom it talks to."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.catalog.mining_kernels import names_mining
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.queries import process_label, subject_of
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.analysis.model.summary import ProcessSummary
from kubectl_gpudebug.analysis.security.approval import approver
from kubectl_gpudebug.analysis.security.mining_loop import Loop, computes_on_nothing, search_loop
from kubectl_gpudebug.analysis.security.mining_pools import (
    calls_the_internet,
    miner_command,
    pool_connection,
    pool_flow,
)
from kubectl_gpudebug.analysis.security.provenance import kernel_labels, provenance
from kubectl_gpudebug.records.security import Baseline, Sightings
from kubectl_gpudebug.text import units

MOST_FINDINGS = 8

_FIX = (
    "Ask the pod's owner, and look up the binary's hash. If nobody knows it, keep a recording (--record), cut the "
    "pod off with a NetworkPolicy, rotate the secrets that it can read, and only then delete it."
)


def check(evidence: Evidence) -> Iterator[Finding]:
    found = filter(None, (_judge(process, evidence) for process in evidence.summary.processes))
    yield from sorted(found, key=lambda finding: finding.severity != "critical")[:MOST_FINDINGS]


def _judge(process: ProcessSummary, evidence: Evidence) -> Finding | None:
    named = [kernel for kernel in process.kernels or () if kernel.named and names_mining(kernel.name)]
    loop = search_loop(process, evidence.summary)
    command = miner_command(process, evidence.latest(Sightings))
    connection = pool_connection(process)
    behaves = loop and (named or command or _unexplained(loop, process, evidence.latest(Baseline)))
    if not (named or command or behaves or (connection and (loop or computes_on_nothing(process)))):
        return None

    signs = {}
    if named:
        signs["kernel names"] = f"it launches kernels of a mining algorithm: {kernel_labels(named)}"
    if loop and behaves:
        signs["behaviour"] = _describe(loop)
    # A command line and a connection may name the same pool, so together they are one sign.
    if command:
        signs["command line"] = command
    elif pool := connection or pool_flow((evidence.latest(Sightings) or Sightings()).flows):
        signs["network peer"] = pool
    certain = len(signs) >= 2
    claim = "is very likely mining" if certain else "may be mining"
    why = "; ".join(signs.values())
    return Finding(
        id=RULE.id,
        severity="critical" if certain else "warning",
        title=f"{process_label(process).capitalize()} {claim} cryptocurrency, going by its {' and '.join(signs)}",
        evidence=(units.capitalized(why), *provenance(process, evidence)),
        fix=_FIX,
        subject=subject_of(process),
        cause="mining",
    )


def _unexplained(loop: Loop, process: ProcessSummary, baseline: Baseline | None) -> bool:
    """A matrix-multiply loop or a solver has a miner's shape, so by itself the shape is not enough."""
    approved = approver((baseline and baseline.kernels) or ())
    if loop.numerical or all(kernel.named and approved(kernel.name) for kernel in process.kernels or ()):
        return False
    # Some miners read their results from mapped memory, with no copy. They still have to report them.
    return bool(loop.result_bytes and not loop.reads_a_scalar) or calls_the_internet(process)


def _describe(loop: Loop) -> str:
    load = (
        f"waits for the GPU {units.percent(loop.waiting_pct)} of the time"
        if loop.utilization_pct is None
        else f"keeps the GPU at {units.percent(loop.utilization_pct)}"
    )
    results = f"results of {units.size(loop.result_bytes)}" if loop.result_bytes else "no results copied back"
    return (
        f"it {load} with a short loop of {units.rate(loop.launches_per_s)} launches a second, "
        f"{units.throughput(loop.input_bytes_per_s)} of input and {results}"
    )


RULE = Rule("suspected-mining", Kind.FAULT, check, security=True, counters=("activity",))
