"""Picks one container's GPUs out of the node's."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kubectl_gpudebug.agent.blind_spot_updates import BlindSpotUpdates
from kubectl_gpudebug.agent.mounts import read_mounts
from kubectl_gpudebug.agent.nvml import assigned_gpus
from kubectl_gpudebug.agent.nvml.messages import Claim, DeviceNode
from kubectl_gpudebug.agent.survey.listed_pids import ListedPids
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid


def assigned_claim(process_dir: Path, devices: Sequence[DeviceNode]) -> Claim | None:
    """None for a container that merely sees the GPUs, as the device plugin's and any privileged one do.

    Raises OSError if the process has gone.
    """
    uuids = assigned_gpus.named_uuids(process_dir)
    minors = () if assigned_gpus.sees_every_device(process_dir) else assigned_gpus.gpu_minors(devices)
    # NVIDIA's toolkit obeys "all", and its device plugin never says it. Under GKE's it is the image's, and idle.
    if assigned_gpus.visible_devices_variable(process_dir) == b"all" and any(
        mount.point.name.startswith("libnvidia-ml.so") for mount in read_mounts(process_dir)
    ):
        return None
    return Claim((), minors, uuids) if minors or uuids else None


class ContainerGpus:
    """A GPU is the container's from when it was assigned, or from when NVML lists one of its processes there."""

    def __init__(self, claim: Claim | None, emit: Callable[[Record], None]) -> None:
        self.pids: frozenset[int] = frozenset()
        self.listed = ListedPids()
        self._claim = claim or Claim(())
        self._emit = emit
        self._gpus: dict[str, Gpu] = {}
        self._silent: set[str] = set()
        self._spots = BlindSpotUpdates(emit)

    def offer(self, gpu: Gpu, record: GpuSample | Xid) -> None:
        if gpu.uuid not in self._gpus and not self._is_ours(gpu, record):
            return
        if self._gpus.get(gpu.uuid) != gpu:
            self._gpus = self._gpus | {gpu.uuid: gpu}  # replaced whole, since `note` reads it from another thread
            self._emit(gpu)
        if isinstance(record, GpuSample):
            self.listed.add(record)
            (self._silent.add if record.memory_used_bytes is None else self._silent.discard)(gpu.uuid)
        self._emit(record)

    def note(self, node_spots: Mapping[str, str]) -> None:
        """Passes on those of the node's blind spots that concern this container."""
        concerns = {"nvml-mig": any(gpu.mig for gpu in self._gpus.values()), "nvml-lost": bool(self._silent)}
        self._spots.note_only({key: text for key, text in node_spots.items() if concerns.get(key, True)})

    def _is_ours(self, gpu: Gpu, record: GpuSample | Xid) -> bool:
        # All the slices of a board have its minor.
        if self._claim.given_minors and gpu.minor is not None and not gpu.uuid.startswith("MIG-"):
            return gpu.minor in self._claim.given_minors
        listed = record.processes or () if isinstance(record, GpuSample) else ()
        return gpu.uuid in self._claim.named_uuids or any(process.pid in self.pids for process in listed)
