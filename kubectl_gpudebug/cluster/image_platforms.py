"""The platforms that the debug image must run on."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from kubectl_gpudebug.cluster.api import Api
from kubectl_gpudebug.cluster.containers import is_gpu_resource
from kubectl_gpudebug.cluster.monitor.objects import list_of
from kubectl_gpudebug.cluster.objects import Object

PLATFORMS = ("linux/amd64", "linux/arm64")


class _System(Object, frozen=True):
    operating_system: str = ""
    architecture: str = ""


class _Status(Object, frozen=True):
    capacity: dict[str, str] = msgspec.field(default_factory=dict)
    node_info: _System = _System()


class Node(Object, frozen=True):
    status: _Status = _Status()

    @property
    def platform(self) -> str:
        return f"{self.status.node_info.operating_system}/{self.status.node_info.architecture}"

    @property
    def has_gpu(self) -> bool:
        return any(is_gpu_resource(name) and amount != "0" for name, amount in self.status.capacity.items())


@dataclass(frozen=True)
class NodePlatforms:
    platforms: tuple[str, ...]
    whose: str


def node_platforms(api: Api) -> NodePlatforms:
    return platforms_of(list_of(api, "/api/v1/nodes", Node))


def platforms_of(nodes: Iterable[Node]) -> NodePlatforms:
    """A GPU pool may be scaled to zero, or hand out its GPUs through DRA. The other nodes are then the best guess."""
    usable = [node for node in nodes if node.platform in PLATFORMS]
    with_gpus = [node for node in usable if node.has_gpu]
    whose = "the GPU nodes" if with_gpus else "the nodes, none of which lists a GPU"
    return NodePlatforms(tuple(sorted({node.platform for node in with_gpus or usable})), whose)
