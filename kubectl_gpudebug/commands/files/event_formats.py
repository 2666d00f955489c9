"""The parts of Tetragon's and Hubble's events that serve as evidence."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec import Struct, field

from kubectl_gpudebug.cluster.attach.debug_container import NAME_PREFIX
from kubectl_gpudebug.records.security import SeenFlow, SeenProgram

_MAX_TEXT = 256


@dataclass(frozen=True)
class Event:
    pods: tuple[tuple[str, str], ...] = ()  # namespace and name of those that took part; the first one acted
    seen: tuple[SeenProgram | SeenFlow, ...] = ()
    lost: int = 0


@dataclass(frozen=True)
class Format:
    tool: str
    read: Callable[[str], Event | None]  # None, or msgspec's errors, for what is not this tool's
    loss_key: str
    how_to_export: str


class _Container(Struct):
    name: str = ""
    pid: int | None = None


class _Pod(Struct):
    namespace: str = ""
    name: str = ""
    container: _Container = field(default_factory=_Container)


class _Process(Struct):
    binary: str = ""
    arguments: str = ""
    start_time: str = ""
    pod: _Pod | None = None


class _Socket(Struct):
    daddr: str = ""
    dport: int | None = None


class _Argument(Struct):
    sock_arg: _Socket | None = None


class _ProcessEvent(Struct):
    process: _Process = field(default_factory=_Process)
    parent: _Process = field(default_factory=_Process)
    destination_ip: str = ""
    destination_port: int | None = None
    function_name: str = ""
    args: tuple[_Argument, ...] = ()


class _RateLimit(Struct):
    number_of_dropped_process_events: int = 0


_parts = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _read_tetragon(text: str) -> Event | None:
    parts = _parts(text)
    if dropped := parts.get("rate_limit_info"):
        return Event(lost=msgspec.json.decode(dropped, type=_RateLimit, strict=False).number_of_dropped_process_events)
    kind = next((key for key in parts if key.startswith("process_") and bytes(parts[key]).startswith(b"{")), None)
    if kind is None:
        return None
    event = msgspec.json.decode(parts[kind], type=_ProcessEvent, strict=False)
    process, pod = event.process, event.process.pod
    if pod is None or pod.container.name.startswith(NAME_PREFIX):
        return Event()
    binary = process.binary[:_MAX_TEXT]
    parent, started = _text(event.parent.binary), _text(process.start_time)
    program = SeenProgram(binary, process.arguments[:_MAX_TEXT], parent, _small(pod.container.pid), started)
    sockets = [_Socket(event.destination_ip, event.destination_port)] if kind == "process_connect" else []
    if "connect" in event.function_name:
        sockets += (argument.sock_arg for argument in event.args if argument.sock_arg)
    flows = (SeenFlow("Tetragon", s.daddr[:_MAX_TEXT], _small(s.dport)) for s in sockets if s.daddr)
    return Event(((pod.namespace, pod.name),), (program, *flows))


class _Endpoint(Struct):
    namespace: str = ""
    pod_name: str = ""


class _Addresses(Struct):
    destination: str = ""


class _Ports(Struct):
    destination_port: int | None = None


class _Flow(Struct):
    verdict: str = ""
    IP: _Addresses = field(default_factory=_Addresses)
    l4: dict[str, _Ports] = {}
    source: _Endpoint = field(default_factory=_Endpoint)
    destination: _Endpoint = field(default_factory=_Endpoint)
    destination_names: tuple[str, ...] = ()
    is_reply: bool | None = None


class _Lost(Struct):
    num_events_lost: int = 0


def _read_hubble(text: str) -> Event | None:
    parts = _parts(text)
    if lost := parts.get("lost_events"):
        return Event(lost=msgspec.json.decode(lost, type=_Lost, strict=False).num_events_lost)
    if "node_status" in parts:
        return Event()
    # Older releases print a flow without its wrapper.
    flow = msgspec.json.decode(parts.get("flow", text), type=_Flow, strict=False)
    if not flow.verdict:
        return None
    source, peer = flow.source, flow.destination
    pods = ((source.namespace, source.pod_name), (peer.namespace, peer.pod_name))
    if flow.is_reply or not flow.IP.destination:
        return Event(pods)
    port = next((ports.destination_port for ports in flow.l4.values()), None)
    name = next(iter(flow.destination_names), f"{peer.namespace}/{peer.pod_name}" if peer.pod_name else "")
    seen = SeenFlow("Hubble", flow.IP.destination[:_MAX_TEXT], _small(port), _text(name), flow.verdict == "DROPPED")
    return Event(pods, (seen,))


def _text(text: str) -> str | None:
    return text[:_MAX_TEXT] or None


def _small(number: int | None) -> int | None:
    """JSON's numbers have no limit, and a record's do."""
    return number if number is not None and 0 <= number < 1 << 32 else None


TETRAGON = Format(
    "Tetragon",
    _read_tetragon,
    "rate_limit_info",
    "kubectl logs -n kube-system TETRAGON_POD_ON_THE_NODE -c export-stdout > tetragon.json",
)
HUBBLE = Format(
    "Hubble", _read_hubble, "lost_events", "hubble observe --pod NAMESPACE/POD --all -o jsonpb > hubble.json"
)
