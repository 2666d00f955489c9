"""Lays what the sources measured over what Kubernetes allocated."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubectl_gpudebug.analysis.fleet.gpus import Sighting, gpu_from, total
from kubectl_gpudebug.analysis.fleet.readings import PodKey, PodReading, Scrape
from kubectl_gpudebug.analysis.fleet.snapshot import Activity, Figure, Fleet, Gpu, GpuNode, GpuPod, Process

IDLE_BELOW_PCT = 1.0

_DeviceKey = tuple[str, str]
_NO_MEMORY: dict[str, float | None] = {"": None}


@dataclass
class _NodeView:
    """All that may be believed about one node."""

    devices: dict[_DeviceKey, list[Sighting]] = field(default_factory=lambda: defaultdict(list))
    held: dict[PodKey, list[_DeviceKey]] = field(default_factory=dict)
    traced: dict[PodKey, tuple[PodReading, float | None]] = field(default_factory=dict)


def merge(allocated: Fleet, scrapes: Sequence[Scrape], now_s: float, keep_all: bool = False) -> Fleet:
    """`allocated` has every running pod; those with no GPU, asked for or seen, are dropped unless `keep_all`.

    Where scrapes overlap, a stray one yields, then DCGM to the fresher monitor, then the later in `scrapes`.
    """
    pods = {(pod.namespace, pod.name): pod for pod in allocated.pods}
    views: dict[str, _NodeView] = defaultdict(_NodeView)
    for scrape in sorted(scrapes, key=lambda scrape: (scrape.stray, scrape.source != "monitor")):
        _take(scrape, pods, views, now_s)

    merged = [_pod(pod, views[pod.node]) for pod in allocated.pods]
    shown = tuple(pod for pod in merged if keep_all or pod.allocations or pod.gpus or pod.activity.launches_per_s)
    on_node: dict[str, list[GpuPod]] = defaultdict(list)
    for pod in shown:
        on_node[pod.node].append(pod)
    nodes = tuple(_node(node, on_node[node.name], views[node.name]) for node in allocated.nodes)
    return replace(allocated, pods=shown, nodes=nodes)


def named_in(scrape: Scrape) -> Fleet:
    """The pods and nodes that a scrape tells of, for when there is no cluster to ask."""
    devices = scrape.readings.devices
    hosts = {key: device.host for device in devices for key in device.holders}
    offered = Counter(device.host for device in devices)
    held = Counter(device.host for device in devices if device.holders)
    return Fleet(
        pods=tuple(GpuPod(*key, node=host) for key, host in sorted(hosts.items())),
        nodes=tuple(
            GpuNode(host, capacity=count, allocated=held[host], free=count - held[host] if hosts else None)
            for host, count in sorted(offered.items())
        ),
    )


def _take(scrape: Scrape, pods: dict[PodKey, GpuPod], views: dict[str, _NodeView], now_s: float) -> None:
    def believed(key: PodKey, uid: str) -> bool:
        pod = pods.get(key)
        return pod is not None and scrape.node in (None, pod.node) and (not uid or not pod.uid or uid == pod.uid)

    def age_s(lag_s: float) -> float | None:
        return None if scrape.measured_s is None else max(0.0, now_s - scrape.measured_s) + lag_s

    devices = scrape.readings.devices
    # An exporter's host name is its pod's name in some installs.
    node_of = {each.host: pods[key].node for each in devices for key in each.holders if key in pods}
    held: dict[PodKey, list[_DeviceKey]] = defaultdict(list)
    for device in devices:
        holders = [key for key, uid in device.holders.items() if believed(key, uid)]
        nodes = {pods[key].node for key in holders} or {scrape.node or node_of.get(device.host, device.host)}
        device_key = (device.uuid, device.mig_instance)
        for node in nodes:
            views[node].devices[device_key].append(Sighting(device, scrape.source, age_s(device.lag_s)))
        for key in holders:
            held[key].append(device_key)
    for key, own in held.items():
        view = views[pods[key].node]
        # Only DCGM tells one slice from another.
        if key not in view.held or (own[0][1] and not view.held[key][0][1]):
            view.held[key] = own
    for key, reading in scrape.readings.pods.items():
        if believed(key, reading.uid):
            views[pods[key].node].traced.setdefault(key, (reading, age_s(reading.lag_s)))


def _pod(pod: GpuPod, view: _NodeView) -> GpuPod:
    key = (pod.namespace, pod.name)
    if held := view.held.get(key):
        shared = any(allocation.shared for allocation in pod.allocations)
        gpus = _in_order([gpu_from(view.devices[device], shared) for device in held])
        pod = replace(pod, gpus=gpus, figures=total(gpus), model=gpus[0].name or pod.model)
    if key not in view.traced:
        return pod
    reading, age_s = view.traced[key]
    rates = {name: Figure(value, "monitor", age_s) for name, value in reading.values.items()}
    processes = [
        Process(pid, container, process.command, uuid, None if used is None else Figure(used, "monitor", age_s))
        for (container, pid), process in sorted(reading.processes.items())
        for uuid, used in (process.memory_bytes or _NO_MEMORY).items()
    ]
    activity = Activity(**rates, estimated=reading.estimated)
    return replace(pod, activity=activity, findings=reading.findings, processes=tuple(processes))


def _node(node: GpuNode, pods: Sequence[GpuPod], view: _NodeView) -> GpuNode:
    held = {(gpu.uuid, gpu.mig_instance): gpu for pod in pods for gpu in pod.gpus}
    sliced = {uuid for uuid, instance in view.devices if instance}
    gpus = _in_order(
        [
            held.get((uuid, instance)) or gpu_from(sightings, shared=False)
            for (uuid, instance), sightings in view.devices.items()
            if instance or uuid not in sliced
        ]
    )
    busy = [gpu.figures.utilization_pct.value for gpu in held.values() if gpu.figures.utilization_pct]
    return replace(
        node,
        model=node.model or (gpus[0].name if gpus else ""),
        idle=sum(value < IDLE_BELOW_PCT for value in busy) if busy or (gpus and not pods) else None,
        pods=len(pods),
        gpus=gpus,
        figures=total(gpus),
    )


def _in_order(gpus: list[Gpu]) -> tuple[Gpu, ...]:
    return tuple(sorted(gpus, key=lambda gpu: (gpu.index or 0, gpu.uuid, len(gpu.mig_instance), gpu.mig_instance)))
