"""Reports on all the GPUs of a node, with the node's own NVML."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from kubectl_gpudebug.agent.nvml import assigned_gpus
from kubectl_gpudebug.agent.nvml.library import DRIVER_CONTAINER_ROOT, open_node_library
from kubectl_gpudebug.agent.nvml.messages import Claim, DeviceNode
from kubectl_gpudebug.agent.nvml.process import NvmlProcess
from kubectl_gpudebug.agent.nvml.watcher import GpuWatcher
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.control import TraceRequest

_INIT = Path("/proc/1")  # the way into the node's filesystem: a volume of ours would keep the driver's mount busy


class NodeGpuWatcher(GpuWatcher):
    def __init__(self, directory: str | None, in_use: Collection[DeviceNode], emit: Callable[[Record], None]) -> None:
        """`in_use` are the containers' devices, among which are MIG slices that the node's /dev may lack."""
        self._directory = directory
        on_node = (assigned_gpus.device_nodes(_INIT, f"{root}/dev") for root in ("", DRIVER_CONTAINER_ROOT))
        self.devices = frozenset(in_use).union(*on_node)
        super().__init__(TraceRequest(), emit)
        self.watch(())

    def _start(self) -> NvmlProcess:
        library = open_node_library(_INIT / "root", self._directory)
        try:
            return NvmlProcess(library, tuple(self.devices), self._limits)
        finally:
            os.close(library.descriptor)

    def _send_claim(self) -> None:
        if self._child:
            self._child.send(Claim((), whole_node=True))

    def _note_cut_short(self) -> None:
        """The monitor closes it only when nobody waits for its figures."""
