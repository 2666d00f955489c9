"""Copies take the time that kernels should."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.breakdown.losses import Feeder, copy_time_ns, losing_feeders
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.rule import Kind, Loss, Rule
from kubectl_gpudebug.text import units

LEAST_COPYING_PCT = 25.0

_OVERLAP = "on a second stream, so that kernels run meanwhile"
_ROUTES = {
    "HtoD": (
        "from the host",
        f"Send less (keep data on the GPU, upload uint8 and convert there), and upload the next batch {_OVERLAP}.",
    ),
    "DtoH": ("to the host", f"Reduce results on the GPU before reading them, and read them {_OVERLAP}."),
    "PtoP": (
        "between GPUs",
        f"Split the model where less data crosses, copy {_OVERLAP}, and look for NVLink in `nvidia-smi topo -m`.",
    ),
}
_WITHIN = ("within GPU memory", "Work in place: look for .clone(), .copy_() and .to() on large tensors in the loop.")


def check(evidence: Evidence) -> Iterator[Finding]:
    for feeder in losing_feeders(
        evidence.summary, lambda feeder: feeder.copy_pct if feeder.process.copies else 0, LEAST_COPYING_PCT
    ):
        yield _finding(feeder)


def _finding(feeder: Feeder) -> Finding:
    copies = max(feeder.process.copies or (), key=copy_time_ns)
    route, fix = _ROUTES.get(copies.direction, _WITHIN)
    return feeder.finding(
        RULE.id,
        f"The GPU waits for copies {route} {units.percent(feeder.copy_pct)} of the time",
        evidence=(
            f"{units.throughput(copies.bytes_per_s)} in {units.rate(copies.per_s)} copies a second, "
            f"of {units.size(copies.bytes / max(1, copies.count))} on average",
            f"Kernels ran for {units.percent(feeder.kernels_pct)} of the time, "
            f"while the host spent {units.percent(feeder.waiting_pct)} in copies and syncs",
        ),
        fix=fix,
        cost_pct=feeder.copy_pct,
        cause="copies",
    )


RULE = Rule(
    "transfer-bound",
    Kind.SLOWDOWN,
    check,
    counters=("link",),
    loss=Loss("loses more time to copies", ("between-calls", "busy"), symptom=True),
)
