"""What the user brings to the security findings. The client writes these; a later one replaces an earlier one."""

from kubectl_gpudebug.records.base import Record


class Baseline(Record, frozen=True):
    kernels: tuple[str, ...] = ()


class Sightings(Record, frozen=True):
    """The target pod's process events and flows, as Tetragon and Hubble saw them."""
