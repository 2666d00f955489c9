"""The platforms that the debug image must run on."""

from collections.abc import Iterable
from dataclasses import dataclass

from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.lookup import list_of
from kubectl_gpudebug.cluster.client.nodes import NODES, Node

PLATFORMS = ("linux/amd64", "linux/arm64")


@dataclass(frozen=True)
class NodePlatforms:
    platforms: tuple[str, ...]
    whose: str


def node_platforms(api: Api) -> NodePlatforms:
    return platforms_of(list_of(api, NODES, Node))


def platforms_of(nodes: Iterable[Node]) -> NodePlatforms:
    """A GPU pool may be scaled to zero, or hand out its GPUs through DRA. The other nodes are then the best guess."""
    usable = [node for node in nodes if node.platform in PLATFORMS]
    with_gpus = [node for node in usable if node.has_gpu]
    whose = "the GPU nodes" if with_gpus else "the nodes, none of which lists a GPU"
    return NodePlatforms(tuple(sorted({node.platform for node in with_gpus or usable})), whose)
