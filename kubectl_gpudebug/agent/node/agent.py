"""Traces each of the node's GPU containers, as they come and go."""

import logging
import platform
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from kubectl_gpudebug.agent.discovery import read_status
from kubectl_gpudebug.agent.node.backoff import Backoff
from kubectl_gpudebug.agent.node.container_trace import ContainerTrace, Shared, oldest
from kubectl_gpudebug.agent.node.containers import Container
from kubectl_gpudebug.agent.node.gpus import NodeGpus
from kubectl_gpudebug.agent.node.heap import trim_heap, use_one_arena
from kubectl_gpudebug.agent.node.pod_wishes import PodWishes
from kubectl_gpudebug.agent.node.record_sink import Sink
from kubectl_gpudebug.agent.nvml.assigned_gpus import device_nodes
from kubectl_gpudebug.agent.nvml.messages import DeviceNode
from kubectl_gpudebug.agent.probe_loader import load_probes
from kubectl_gpudebug.analysis.catalog import linux_kernels
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.trace import Target

STUCK_S = 30.0

_SCAN_S = 0.5
_LEAVE_WITHIN_S = 20.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NodeOptions:
    node: str | None = None
    max_overhead_pct: float = 1.0
    only_namespaces: frozenset[str] = frozenset()
    skip_namespaces: frozenset[str] = frozenset()
    nvml_directory: str | None = None
    allow_single_step: bool = False
    return_probes: bool = True

    def covers(self, namespace: str) -> bool:
        return namespace not in self.skip_namespaces and (not self.only_namespaces or namespace in self.only_namespaces)


@dataclass
class _Known:
    """A running container. Without devices it is of no interest."""

    devices: tuple[DeviceNode, ...]
    trace: ContainerTrace | None = None
    backoff: Backoff = field(default_factory=Backoff)


class NodeAgent:
    def __init__(
        self,
        options: NodeOptions,
        list_containers: Callable[[], Mapping[str, Container]],
        open_sink: Callable[[Target], Sink],
        wishes: PodWishes | None = None,
    ) -> None:
        """Compiles the probes, which takes seconds. `list_containers` gives the running containers by ID."""
        use_one_arena()
        self._options = options
        self._shared = _prepare(options, open_sink)
        self._list_containers = list_containers
        self._wishes = wishes
        self._gpus = NodeGpus(options.nvml_directory)
        self._known: dict[str, _Known] = {}
        self._leaving: list[ContainerTrace] = []
        self._beat_s = time.monotonic()
        trim_heap()

    def healthy(self) -> bool:
        return time.monotonic() - self._beat_s < STUCK_S

    def run(self, stopped: threading.Event) -> None:
        """Until `stopped`, and then detaches."""
        try:
            while not stopped.is_set():
                leaving = bool(self._leaving)
                self._step(time.monotonic())
                if leaving:
                    trim_heap()
                stopped.wait(_SCAN_S)
        finally:
            self._leave()

    def _step(self, now_s: float) -> None:
        running = {
            id: each for id, each in self._list_containers().items() if self._options.covers(each.names.namespace)
        }
        self._leaving = [trace for trace in self._leaving if not (trace.finished or trace.abandoned)]
        for id in self._known.keys() - running.keys():
            if trace := self._known.pop(id).trace:
                trace.stop()
                self._leaving.append(trace)
        for container in running.values():
            try:
                self._follow(container, now_s)
            except (OSError, ValueError) as error:
                _log.warning("%s cannot be read: %s", container.names, error)
        if self._wishes:
            self._wishes.follow([running[id] for id, known in self._known.items() if known.devices], now_s)
        traces = self._traces()
        stuck = [trace for trace in (*traces, *self._leaving) if now_s - trace.beat_s > STUCK_S]
        for trace in stuck:
            trace.abandon()
        wanting = [(gpus, trace.devices) for trace in traces if (gpus := trace.gpus)]
        self._gpus.serve([gpus for gpus, _ in wanting], {node for _, nodes in wanting for node in nodes}, now_s)
        # One stuck container does not fail the health check. If all are stuck, the fault is more likely the agent's.
        if not traces or not all(trace in stuck for trace in traces):
            self._beat_s = time.monotonic()

    def _follow(self, container: Container, now_s: float) -> None:
        if container.id not in self._known:
            if (devices := _devices_of(container)) is None:
                return
            self._known[container.id] = _Known(devices)
        known = self._known[container.id]
        if known.trace and known.trace.finished:
            known.trace = None
            known.backoff.fail(now_s)
        if self._wishes:
            if (allowed := self._wishes.allows_return_probes(container.id)) is None:
                return
            container = replace(container, return_probes=allowed)
        if known.trace and known.trace.container.return_probes != container.return_probes:
            known.trace.stop()  # the runtime answered late. The next trace has return probes
        elif known.trace:
            known.trace.container = container
        elif known.devices and known.backoff.begin(now_s):
            known.trace = ContainerTrace(container, known.devices, self._shared)

    def _traces(self) -> list[ContainerTrace]:
        return [known.trace for known in self._known.values() if known.trace]

    def _leave(self) -> None:
        traces = [*self._traces(), *self._leaving]
        for trace in traces:
            trace.stop()
        self._gpus.close()
        deadline_s = time.monotonic() + _LEAVE_WITHIN_S
        for trace in traces:
            trace.join(max(0.0, deadline_s - time.monotonic()))
        if self._shared.probes:
            self._shared.probes.linker.wait()


def _devices_of(container: Container) -> tuple[DeviceNode, ...] | None:
    """None if its processes ended before they could be read."""
    if not (processes := [status for pid in container.pids if (status := read_status(pid))]):
        return None
    pid = oldest(processes).pid
    devices = device_nodes(Path("/proc", str(pid)))
    return devices if read_status(pid) else None


def _prepare(options: NodeOptions, open_sink: Callable[[Target], Sink]) -> Shared:
    if not (why_not := linux_kernels.why_no_probes(platform.machine(), options.allow_single_step)):
        try:
            request = TraceRequest(max_overhead_pct=options.max_overhead_pct, return_probes=options.return_probes)
            return Shared(options.node, open_sink, load_probes(request, for_monitor=True))
        except GpuDebugError as error:
            why_not = f"CUDA calls: {error.cause}. Only NVML is read."
    _log.warning("%s", why_not)
    return Shared(options.node, open_sink, None, why_not)
