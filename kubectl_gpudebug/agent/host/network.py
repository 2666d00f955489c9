"""A network namespace's traffic, and a process's TCP connections in it."""

import ipaddress
import os
import struct
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from kubectl_gpudebug.agent.proc import read_proc
from kubectl_gpudebug.records.host import Connection

MAX_LISTED = 32

_MAX_TABLE_BYTES = 2 << 20  # about 14,000 sockets
_ESTABLISHED, _LISTENING = b"01", b"0A"


class Socket(NamedTuple):
    """As /proc spells them: only those of a traced process get decoded."""

    local: bytes
    peer: bytes
    listening: bool


def parse_traffic(table: bytes) -> dict[bytes, tuple[int, int]]:
    """Bytes received and sent by each interface in /proc/PID/net/dev, apart from the loopback."""
    rows = ((name.strip(), rest.split()) for name, _, rest in (line.partition(b":") for line in table.split(b"\n")[2:]))
    return {name: (int(fields[0]), int(fields[8])) for name, fields in rows if name != b"lo" and len(fields) > 8}


def is_machines_network(pid: int) -> bool:
    """The kernel shows its neighbour cache's statistics in the first network namespace only."""
    return os.path.exists(f"/proc/{pid}/net/stat/arp_cache")


def read_sockets(pid: int) -> dict[int, Socket] | None:
    """Those of the process's network namespace, by inode."""
    tables = [read_proc(pid, name, _MAX_TABLE_BYTES) for name in ("net/tcp", "net/tcp6")]
    return {inode: socket for table in tables for inode, socket in parse_sockets(table)} if any(tables) else None


def parse_sockets(table: bytes) -> Iterator[tuple[int, Socket]]:
    for line in table.split(b"\n")[1:-1]:
        fields = line.split(maxsplit=10)
        if fields[3] in (_ESTABLISHED, _LISTENING):
            yield int(fields[9]), Socket(fields[1], fields[2], fields[3] == _LISTENING)


def listening_ports(sockets: Collection[Socket]) -> tuple[int, ...]:
    return tuple(sorted({_port(socket.local) for socket in sockets if socket.listening})[:MAX_LISTED])


def connections(sockets: Collection[Socket], namespace: Mapping[int, Socket]) -> tuple[Connection, ...]:
    """Outbound ones first, so that a server's clients cannot crowd them out. Another process may be the listener."""
    served = {_port(socket.local) for socket in namespace.values() if socket.listening}
    counts: Counter[tuple[bool, bytes, int]] = Counter()
    for local, peer, listening in sockets:
        if not listening:
            inbound = _port(local) in served
            counts[inbound, _host(peer), _port(local if inbound else peer)] += 1
    first = sorted(counts, key=lambda key: (key[0], -counts[key], key))[:MAX_LISTED]
    return tuple(Connection(str(_address(key[1])), key[2], counts[key], inbound=key[0]) for key in first)


def reaches_another_host(sockets: Collection[Socket]) -> bool:
    peers = {_host(each.peer) for each in sockets if not each.listening and _host(each.peer) != _host(each.local)}
    return any(not _address(peer).is_loopback for peer in peers)


def _host(endpoint: bytes) -> bytes:
    return endpoint.partition(b":")[0]


def _port(endpoint: bytes) -> int:
    return int(endpoint.partition(b":")[2], 16)


def _address(host: bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """The kernel prints each 32 bits as a number in the machine's byte order."""
    words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
    address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
    return (address.ipv4_mapped or address) if isinstance(address, ipaddress.IPv6Address) else address
