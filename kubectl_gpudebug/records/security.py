"""What the user brings to the security findings. The client writes these; a later one replaces an earlier one."""

from kubectl_gpudebug.records.base import Fact, Part


class Baseline(Fact, frozen=True):
    """What a workload is expected to do. What is None or absent is not checked."""

    kernels: tuple[str, ...] | None = None  # patterns, as analysis/security/approval.py reads them
    programs: tuple[str, ...] | None = None  # patterns for executables
    bytes_per_s: tuple[tuple[str, float], ...] = ()  # by a copy's direction, and for "network_sent"


class SeenProgram(Part, frozen=True):
    binary: str
    arguments: str = ""
    parent: str | None = None
    pid: int | None = None  # as the container sees it
    started: str | None = None  # RFC 3339


class SeenFlow(Part, frozen=True):
    """Traffic that the pod began, to one peer."""

    tool: str
    address: str
    port: int | None = None
    name: str | None = None  # the peer's in DNS, or its namespace/pod
    dropped: bool = False


class Sightings(Fact, frozen=True):
    """The target pod's process events and flows, as Tetragon and Hubble saw them. The latest come last."""

    programs: tuple[SeenProgram, ...] = ()
    flows: tuple[SeenFlow, ...] = ()

    may_hold_secrets = True
