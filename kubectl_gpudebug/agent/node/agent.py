"""Keeps a watch on each of the node's GPU containers, as they come and go."""

import logging
import platform
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kubectl_gpudebug.agent.discovery import read_status
from kubectl_gpudebug.agent.node.backoff import Backoff
from kubectl_gpudebug.agent.node.container_trace import ContainerTrace, Setting, oldest
from kubectl_gpudebug.agent.node.containers import Container
from kubectl_gpudebug.agent.node.gpus import NodeGpus
from kubectl_gpudebug.agent.node.heap import trim_heap, use_one_arena
from kubectl_gpudebug.agent.node.record_sink import Sink
from kubectl_gpudebug.agent.nvml.assigned_gpus import device_nodes
from kubectl_gpudebug.agent.nvml.messages import DeviceNode
from kubectl_gpudebug.agent.probe_loader import build_rig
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

    def covers(self, namespace: str) -> bool:
        return namespace not in self.skip_namespaces and (not self.only_namespaces or namespace in self.only_namespaces)


@dataclass
class _Known:
    """A running container. Without devices it is of no interest."""

    devices: tuple[DeviceNode, ...]
    watch: ContainerTrace | None = None
    backoff: Backoff = field(default_factory=Backoff)


class NodeAgent:
    def __init__(
        self, options: NodeOptions, census: Callable[[], Mapping[str, Container]], open_sink: Callable[[Target], Sink]
    ) -> None:
        """Compiles the probes, which takes seconds. `census` gives the running containers by ID."""
        use_one_arena()
        self._options = options
        self._setting = _prepare(options, open_sink)
        self._census = census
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
        running = {id: each for id, each in self._census().items() if self._options.covers(each.names.namespace)}
        self._leaving = [watch for watch in self._leaving if not (watch.finished or watch.abandoned)]
        for id in self._known.keys() - running.keys():
            if watch := self._known.pop(id).watch:
                watch.stop()
                self._leaving.append(watch)
        for container in running.values():
            try:
                self._follow(container, now_s)
            except (OSError, ValueError) as error:
                _log.warning("%s cannot be read: %s", container.names, error)
        watches = self._watches()
        stuck = [watch for watch in (*watches, *self._leaving) if now_s - watch.beat_s > STUCK_S]
        for watch in stuck:
            watch.abandon()
        wanting = [(share, watch.devices) for watch in watches if (share := watch.share)]
        self._gpus.serve([share for share, _ in wanting], {node for _, nodes in wanting for node in nodes}, now_s)
        # One stuck container is its own affair. If all are, the fault is more likely ours.
        if not watches or not all(watch in stuck for watch in watches):
            self._beat_s = time.monotonic()

    def _follow(self, container: Container, now_s: float) -> None:
        if container.id not in self._known:
            if (devices := _devices_of(container)) is None:
                return
            self._known[container.id] = _Known(devices)
        known = self._known[container.id]
        if known.watch and known.watch.finished:
            known.watch = None
            known.backoff.fail(now_s)
        if known.watch:
            known.watch.container = container
        elif known.devices and known.backoff.begin(now_s):
            known.watch = ContainerTrace(container, known.devices, self._setting)

    def _watches(self) -> list[ContainerTrace]:
        return [known.watch for known in self._known.values() if known.watch]

    def _leave(self) -> None:
        watches = [*self._watches(), *self._leaving]
        for watch in watches:
            watch.stop()
        self._gpus.close()
        deadline_s = time.monotonic() + _LEAVE_WITHIN_S
        for watch in watches:
            watch.join(max(0.0, deadline_s - time.monotonic()))
        if self._setting.rig:
            self._setting.rig.closer.wait()


def _devices_of(container: Container) -> tuple[DeviceNode, ...] | None:
    """None if its processes ended before they could be read."""
    if not (processes := [status for pid in container.pids if (status := read_status(pid))]):
        return None
    pid = oldest(processes).pid
    devices = device_nodes(Path("/proc", str(pid)))
    return devices if read_status(pid) else None


def _prepare(options: NodeOptions, open_sink: Callable[[Target], Sink]) -> Setting:
    if not (why_not := linux_kernels.why_no_probes(platform.machine(), options.allow_single_step)):
        try:
            request = TraceRequest(max_overhead_pct=options.max_overhead_pct)
            return Setting(options.node, open_sink, build_rig(request, (), single_calls=False))
        except GpuDebugError as error:
            why_not = f"CUDA calls: {error.cause}. Only NVML is read."
    _log.warning("%s", why_not)
    return Setting(options.node, open_sink, None, why_not)
