"""What one scrape says, whichever source it came from."""

from dataclasses import dataclass, field

from kubectl_gpudebug.analysis.fleet.snapshot import ActiveFinding, Source

PodKey = tuple[str, str]
"""A namespace and a name."""


@dataclass(slots=True)
class DeviceReading:
    uuid: str
    name: str = ""
    index: int | None = None
    host: str = ""
    mig: bool = False
    """MIG is on. The reading is of one slice if it has an instance, and else of the whole device."""
    mig_profile: str = ""
    mig_instance: str = ""
    shared: bool = False
    lag_s: float = 0.0
    holders: dict[PodKey, str] = field(default_factory=dict)
    """With each pod's UID, or "" where the source gives none."""
    values: dict[str, float] = field(default_factory=dict)
    """By the names of the fields of `Figures` and `Counters`."""


@dataclass(slots=True)
class ProcessReading:
    command: str = ""
    memory_bytes: dict[str, float] = field(default_factory=dict)
    """By GPU."""


@dataclass(slots=True)
class PodReading:
    uid: str = ""
    lag_s: float = 0.0
    estimated: bool = False
    values: dict[str, float] = field(default_factory=dict)
    """By the names of the fields of `Activity`."""
    findings: tuple[ActiveFinding, ...] = ()
    processes: dict[tuple[str, int], ProcessReading] = field(default_factory=dict)
    """By container and PID."""


@dataclass(frozen=True, slots=True)
class Readings:
    devices: tuple[DeviceReading, ...] = ()
    pods: dict[PodKey, PodReading] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Scrape:
    source: Source
    node: str | None
    """The only node that it may speak for. None for a scrape that the user named, which may speak for any."""
    readings: Readings
    measured_s: float | None
    """The earliest time at which the source may have measured, on the caller's clock."""
    stray: bool = False
    """It comes from a pod that no DaemonSet owns."""
