"""Kubernetes's objects as a fleet that has no figures yet."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime

from kubectl_gpudebug.analysis.fleet.snapshot import Allocation, Fleet, GpuNode, GpuPod, PendingPod
from kubectl_gpudebug.cluster.client.nodes import Node
from kubectl_gpudebug.cluster.top.allocations import Claims, capacity, claim_allocations, model, resource_allocations
from kubectl_gpudebug.cluster.top.objects import Pod
from kubectl_gpudebug.cluster.top.scope import Scope
from kubectl_gpudebug.cluster.top.slices import Offer

_LONGEST_MESSAGE = 1000


def inventory(
    scope: Scope,
    pods: Iterable[Pod],
    nodes: Mapping[str, Node],
    claims: Claims | None,
    offers: Mapping[str, Offer],
    now: datetime,
) -> Fleet:
    """It has every pod that runs, since one can use a GPU without asking for it."""
    running, pending = [], []
    allocated: Counter[str] = Counter()
    counted_claims = set()
    uncounted = set()
    for pod in sorted(pods, key=lambda pod: pod.key):
        node_name = pod.spec.node_name
        node = nodes.get(node_name)
        allocations = resource_allocations(pod, node)
        units = sum(each.count or 0 for each in allocations)
        for name, allocation in claim_allocations(pod, claims):
            allocations.append(allocation)
            if node_name and (claim := (pod.metadata.namespace, name, node_name)) not in counted_claims:
                counted_claims.add(claim)
                units += allocation.count or 0
                if allocation.count is None or node_name not in offers or (node and capacity(node)):
                    uncounted.add(node_name)  # a claim's devices are not among the device plugin's
        if node_name and (allocations or scope.named):
            allocated[node_name] += units
        if status := _status(pod):
            running.append(GpuPod(*pod.key, node_name, pod.metadata.uid, status, model(node), tuple(allocations)))
        elif allocations or scope.named:
            pending.append(_pending(pod, tuple(allocations), now))

    offering = [name for name, node in nodes.items() if name in offers or capacity(node) or model(node)]
    shown = [
        _node(name, nodes.get(name), offers.get(name), allocated[name], scope.whole_cluster and name not in uncounted)
        for name in sorted({*allocated, *(offering if scope.whole_cluster else ())})
    ]
    return Fleet(tuple(running), tuple(pending), tuple(shown))


def _status(pod: Pod) -> str:
    """Empty for a pod that waits. An init container may already be using the GPU."""
    status = pod.status
    if status.phase == "Pending" and not any(each.state.running for each in status.init_container_statuses):
        return ""
    if pod.metadata.deletion_timestamp:
        return "Terminating"
    troubles = (each.state.waiting.reason for each in status.container_statuses if each.state.waiting)
    trouble = next((reason for reason in troubles if reason not in ("", "PodInitializing")), "")
    return trouble or ("Init" if status.phase == "Pending" else status.phase)


def _pending(pod: Pod, allocations: tuple[Allocation, ...], now: datetime) -> PendingPod:
    status = pod.status
    waits = [each.state.waiting for each in status.init_container_statuses + status.container_statuses]
    reasons = [
        *((each.reason, each.message) for each in status.conditions if each.type == "PodScheduled"),
        *((wait.reason, wait.message) for wait in waits if wait),
    ]
    reason, message = next((each for each in reasons if each[0]), ("Pending", ""))
    created = pod.metadata.creation_timestamp
    waiting_s = max(0.0, (now - datetime.fromisoformat(created)).total_seconds()) if created else None
    return PendingPod(*pod.key, reason, message[:_LONGEST_MESSAGE], pod.spec.node_name, allocations, waiting_s)


def _node(name: str, node: Node | None, dra: Offer | None, allocated: int, all_counted: bool) -> GpuNode:
    if not node:
        return GpuNode(name, allocated=allocated)
    status = ("Ready" if node.ready else "NotReady") + (",SchedulingDisabled" if node.spec.unschedulable else "")
    offered, product = capacity(node), model(node)
    if dra and not offered:
        offered, product = dra.count, product or dra.model
    free = max(0, offered - allocated) if offered is not None and all_counted else None
    return GpuNode(name, status, product, offered, allocated, free)
