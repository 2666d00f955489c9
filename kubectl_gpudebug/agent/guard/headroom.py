"""How much more memory can be used before a limit above our cgroup is met."""

from dataclasses import dataclass
from pathlib import Path

from kubectl_gpudebug.agent.cgroup import Cgroup

MIB = 1 << 20
_EVICTION_THRESHOLD_BYTES = 100 * MIB  # the kubelet's default: with less available on the node, it evicts pods


class HeadroomUnknownError(Exception):
    """The text says why."""


@dataclass(frozen=True)
class Headroom:
    owner: str  # whose limit this is, in words
    limit_bytes: int
    used_bytes: int
    exact: bool = True  # if not, `used_bytes` is an upper bound

    @property
    def free_bytes(self) -> int:
        return max(0, self.limit_bytes - self.used_bytes)

    def __str__(self) -> str:
        if not self.exact:
            return f"{self.owner} has a limit of {mib(self.limit_bytes)}, and its use cannot be read"
        return (
            f"{self.owner} uses {mib(self.used_bytes)} of its {mib(self.limit_bytes)}, "
            f"which leaves {mib(self.free_bytes)}"
        )


class HeadroomGauge:
    """Limits are read anew each time, because a pod can be resized while it runs."""

    def __init__(self, own: Cgroup | None, meminfo: Path, pod: str = "the pod") -> None:
        """With no cgroup, only the node is measured. `pod` is what to call the cgroup above ours."""
        self._pod = pod
        self._meminfo = meminfo
        self._ancestors = own.ancestors() if own else []
        self._hidden_limit_bytes = _hidden_limit_bytes(own) if own else None

    def read(self) -> Headroom:
        """The tightest of the limits."""
        return min(self._levels(), key=lambda level: level.free_bytes)

    def least_limit_bytes(self) -> int:
        return min(level.limit_bytes for level in self._levels())

    def _levels(self) -> list[Headroom]:
        node = self._read_node()
        levels = [node]
        for height, cgroup in enumerate(self._ancestors):
            if (limit_bytes := cgroup.memory_limit_bytes()) is not None:
                owner = self._pod if height == 0 else f"the cgroup {cgroup.name}"
                levels.append(Headroom(owner, limit_bytes, cgroup.memory_used_bytes()))
        if self._hidden_limit_bytes is not None:
            # No cgroup can use more than the whole node does.
            levels.append(Headroom("a cgroup above ours", self._hidden_limit_bytes, node.used_bytes, exact=False))
        return levels

    def _read_node(self) -> Headroom:
        kib = {fields[0]: int(fields[1]) for fields in map(str.split, self._meminfo.read_text().splitlines())}
        total_bytes, available_bytes = kib["MemTotal:"] * 1024, kib["MemAvailable:"] * 1024
        return Headroom("the node", total_bytes - _EVICTION_THRESHOLD_BYTES, total_bytes - available_bytes)


def mib(size_bytes: int) -> str:
    return f"{round(size_bytes / MIB)} MiB"


def _hidden_limit_bytes(own: Cgroup) -> int | None:
    highest = [own, *own.ancestors()][-1]
    if own.version == 2:
        if highest is own:
            raise HeadroomUnknownError("the debug container's cgroup namespace hides the pod's limit and use")
        return None
    inherited_bytes = highest.inherited_memory_limit_bytes()
    if inherited_bytes is None or inherited_bytes != highest.memory_limit_bytes():
        return inherited_bytes
    if highest is own:
        raise HeadroomUnknownError("the debug container's own limit, set by an earlier trace, hides the pod's")
    return None
