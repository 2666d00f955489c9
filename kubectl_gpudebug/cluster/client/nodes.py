"""The fields of a node that we read."""

import msgspec

from kubectl_gpudebug.cluster.client.containers import gpu_resources
from kubectl_gpudebug.cluster.client.objects import Condition, Object, is_ready

NODES = "/api/v1/nodes"


class NodeMetadata(Object, frozen=True):
    name: str = ""
    labels: dict[str, str] = msgspec.field(default_factory=dict)


class NodeSpec(Object, frozen=True):
    unschedulable: bool = False


class NodeInfo(Object, frozen=True):
    kernel_version: str = ""
    architecture: str = ""
    operating_system: str = ""


class NodeStatus(Object, frozen=True):
    capacity: dict[str, str] = msgspec.field(default_factory=dict)
    allocatable: dict[str, str] = msgspec.field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    node_info: NodeInfo = NodeInfo()


class Node(Object, frozen=True):
    metadata: NodeMetadata = NodeMetadata()
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> bool:
        return is_ready(self.status.conditions)

    @property
    def has_gpu(self) -> bool:
        return bool(gpu_resources(self.status.capacity))

    @property
    def platform(self) -> str:
        return f"{self.status.node_info.operating_system}/{self.status.node_info.architecture}"
