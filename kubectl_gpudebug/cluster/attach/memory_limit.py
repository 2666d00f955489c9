"""The memory limit of a whole pod, which an ephemeral container draws on."""

import re

from kubectl_gpudebug.cluster.client.containers import long_running_containers
from kubectl_gpudebug.cluster.client.objects import Pod

_MULTIPLIERS = (
    {"": 1, "m": 1e-3}
    | {unit: 1000**power for power, unit in enumerate("kMGTPE", 1)}
    | {f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)}
)


def pod_memory_limit_bytes(pod: Pod) -> int | None:
    """As the kubelet sets it on the pod's cgroup: one container without a limit leaves the pod without one."""
    if limit := pod.spec.resources.limits.get("memory"):
        return _bytes(limit) or None
    limits = {
        container.name: _bytes(container.resources.limits.get("memory", "0"))
        for container in pod.spec.containers + pod.spec.init_containers
    }
    if not all(limits.values()):
        return None
    return max(sum(limits[container.name] for container in long_running_containers(pod)), *limits.values())


def _bytes(quantity: str) -> int:
    number, unit = re.split(r"(?=[A-Za-z]*$)", quantity, maxsplit=1)
    return round(float(number) * _MULTIPLIERS[unit])
