"""Holds NVML only while a container needs it, and hands its reports to the containers that they concern."""

import logging
from collections.abc import Sequence, Set

from kubectl_gpudebug.agent.node.backoff import Backoff
from kubectl_gpudebug.agent.node.container_gpus import ContainerGpus
from kubectl_gpudebug.agent.nvml.messages import DeviceNode
from kubectl_gpudebug.agent.nvml.node_watcher import NodeGpuWatcher
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid
from kubectl_gpudebug.records.trace import BlindSpot

_log = logging.getLogger(__name__)


class NodeGpus:
    def __init__(self, nvml_directory: str | None) -> None:
        self._directory = nvml_directory
        self._watcher: NodeGpuWatcher | None = None
        self._closing = False
        self._backoff = Backoff()
        self._gpus: dict[str, Gpu] = {}
        # Replaced whole, since the watcher's thread uses them too.
        self._containers: Sequence[ContainerGpus] = ()
        self._spots: dict[str, str] = {}

    def serve(self, containers: Sequence[ContainerGpus], devices: Set[DeviceNode], now_s: float) -> None:
        """Call it about once a second, with the containers that want figures and the devices that they have."""
        self._containers = containers
        # NVML finds its devices once, so a new MIG slice needs a new child.
        if self._watcher and not (containers and devices <= self._watcher.devices):
            self.close()
        # No new child is started while the last one is stuck in the driver.
        if self._watcher and self._watcher.finished:
            if not self._closing:
                _log.warning("NVML is tried again in %g s", self._backoff.fail(now_s))
                self._watcher.close()
            self._watcher, self._closing = None, False
        if not containers:
            self._backoff = Backoff()
        elif self._watcher is None and self._backoff.begin(now_s):
            self._gpus = {}
            self._watcher = NodeGpuWatcher(self._directory, devices, self._relay)
        for container in containers:
            container.note(self._spots)

    def close(self) -> None:
        if self._watcher and not self._closing:
            self._closing = True
            self._watcher.close()
            self._spots = {}
            _log.info("let go of NVML")

    def _relay(self, record: Record) -> None:
        if isinstance(record, Gpu):
            if not self._gpus:
                self._spots = {}
                _log.info("reading NVML of driver %s", record.driver_version)
            self._gpus[record.uuid] = record
        elif isinstance(record, BlindSpot):
            self._spots = self._spots | {record.key: record.text}
            if record.text:
                _log.warning("%s", record.text)
        elif isinstance(record, GpuSample | Xid):
            for container in self._containers:
                container.offer(self._gpus[record.uuid], record)
