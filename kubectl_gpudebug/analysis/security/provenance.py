"""Where a process came from and whom it talks to, as lines of evidence."""

from collections.abc import Iterable

from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.queries import origin_of
from kubectl_gpudebug.analysis.model.summary import KernelSummary, ProcessSummary
from kubectl_gpudebug.records.security import SeenFlow, SeenProgram, Sightings
from kubectl_gpudebug.text.kernel_names import kernel_label
from kubectl_gpudebug.text.units import NA, clipped, listed

_MAX_TOOLS = 3
_MAX_PARENTS = 4


def own_sighting(process: ProcessSummary, sightings: Sightings | None) -> SeenProgram | None:
    """A PID alone may be another container's or an earlier process's, so the program's name must agree too."""
    paths = (origin_of(process).executable or "", (process.command or "").partition(" ")[0])
    names = {path.rpartition("/")[2] for path in paths}
    latest_first = reversed(sightings.programs if sightings else ())
    return next((s for s in latest_first if s.pid == process.pid and s.binary.rpartition("/")[2] in names), None)


def provenance(process: ProcessSummary, evidence: Evidence) -> tuple[str, ...]:
    origin = origin_of(process)
    chain = " < ".join(map(clipped, (process.command or NA, *origin.parents[:_MAX_PARENTS])))
    facts = [
        f"Started as {chain}",
        f"binary {clipped(origin.executable or NA)}, SHA-256 {clipped(origin.sha256 or NA)}",
        f"connections: {connections(process)}",
    ]
    if evidence.summary.target.pod:
        facts.append(f"service account {clipped(evidence.summary.target.service_account or NA)}")
    sightings = evidence.latest(Sightings)
    return "; ".join(facts), *sighted(sightings, own_sighting(process, sightings))


def connections(process: ProcessSummary) -> str:
    peers = origin_of(process).connections
    if peers is None:
        return NA
    ends = (f"from {clipped(peer.address)}" if peer.inbound else endpoint(peer.address, peer.port) for peer in peers)
    return listed_once(ends) or "none"


def sighted(sightings: Sightings | None, own: SeenProgram | None = None) -> tuple[str, ...]:
    """One line, or none."""
    facts = []
    if own:
        parent, started = clipped(own.parent or NA), clipped(own.started or NA)
        facts.append(f"Tetragon saw {parent} start it at {started}")
    if sightings and (others := [program for program in reversed(sightings.programs) if program is not own]):
        commands = (clipped(f"{program.binary} {program.arguments}".strip()) for program in others)
        facts.append(f"Tetragon saw the pod run {listed_once(commands)}")
    flows = sightings.flows if sightings else ()
    for tool in sorted({flow.tool for flow in flows})[:_MAX_TOOLS]:
        peers = (_peer(flow) for flow in reversed(flows) if flow.tool == tool)
        facts.append(f"{clipped(tool)} saw the pod call {listed_once(peers)}")
    return ("; ".join(facts),) if facts else ()


def endpoint(host: str, port: int | None) -> str:
    if port is None:
        return clipped(host)
    return f"[{clipped(host)}]:{port}" if ":" in host else f"{clipped(host)}:{port}"


def kernel_labels(kernels: Iterable[KernelSummary]) -> str:
    return listed_once(clipped(kernel_label(kernel.name, kernel.named)) for kernel in kernels)


def listed_once(items: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(items)))


def _peer(flow: SeenFlow) -> str:
    return endpoint(flow.name or flow.address, flow.port) + (" (dropped)" if flow.dropped else "")
