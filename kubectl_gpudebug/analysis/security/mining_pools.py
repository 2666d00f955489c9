"""Signs of mining outside the GPU: a miner's command line, or a connection to a pool."""

import ipaddress
import re
from collections.abc import Iterable

from kubectl_gpudebug.analysis.catalog.miners import MINER_PROGRAM, POOL_HOST, POOL_PORTS
from kubectl_gpudebug.analysis.model.queries import origin_of
from kubectl_gpudebug.analysis.model.summary import ProcessSummary
from kubectl_gpudebug.analysis.security.provenance import endpoint, own_sighting
from kubectl_gpudebug.records.security import SeenFlow, Sightings
from kubectl_gpudebug.text.units import clipped

_STRATUM_URL = re.compile(r"\bstratum\d?\+(tcp|ssl|tls|tcps)://", re.IGNORECASE)


def miner_command(process: ProcessSummary, sightings: Sightings | None) -> str | None:
    origin, seen = origin_of(process), own_sighting(process, sightings)
    command = process.command or ""
    if _STRATUM_URL.search(f"{command} {seen.arguments if seen else ''}"):
        return "its command line names a Stratum mining pool"
    for path in (origin.executable or "", command.partition(" ")[0]):
        if MINER_PROGRAM.fullmatch(name := path.rpartition("/")[2]):
            return f"its program has a miner's name, {clipped(name)}"
    return None


def pool_connection(process: ProcessSummary) -> str | None:
    for connection in origin_of(process).connections or ():
        if not connection.inbound and _on_pool_port(connection.address, connection.port):
            return f"it is connected to {endpoint(connection.address, connection.port)}, a usual port of mining pools"
    return None


def pool_flow(flows: Iterable[SeenFlow]) -> str | None:
    for flow in flows:
        if POOL_HOST.search(flow.name or "") or _on_pool_port(flow.address, flow.port):
            peer = endpoint(flow.name or flow.address, flow.port)
            return f"{flow.tool} saw the pod call {peer}, which looks like a mining pool"
    return None


def calls_the_internet(process: ProcessSummary) -> bool:
    return any(not peer.inbound and _is_public(peer.address) for peer in origin_of(process).connections or ())


def _on_pool_port(address: str, port: int | None) -> bool:
    return port in POOL_PORTS and _is_public(address)


def _is_public(address: str) -> bool:
    try:
        return ipaddress.ip_address(address.removeprefix("::ffff:")).is_global
    except ValueError:
        return False
