"""What /proc says about which GPUs a target was given."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from kubectl_gpudebug.agent.nvml.messages import MAX_GPUS, Claim, DeviceNode
from kubectl_gpudebug.agent.nvml.target_root import pin, shares_namespace

_NVIDIA_MAJOR, _LAST_GPU_MINOR, _CONTROL_MINOR = 195, 247, 255
_FIRST_SLICE_MINOR = 3  # the capabilities below it reconfigure or watch every MIG slice of the node
_CAP_SYS_ADMIN = 1 << 21
_MAX_ENTRIES = 4096
_MAX_PIDS = 256
_UUID = re.compile(rb"(?:GPU|MIG)-[0-9a-fA-F-]{36}")


def device_nodes(process_dir: Path, directory: str = "/dev") -> tuple[DeviceNode, ...]:
    """The target's nodes that NVML needs. They are named anew from their numbers, as the target chose the names."""
    nodes = set()
    for major, minor in _character_devices(process_dir / "root", directory):
        if major == _NVIDIA_MAJOR and minor == _CONTROL_MINOR:
            nodes.add(DeviceNode("nvidiactl", major, minor))
        elif major == _NVIDIA_MAJOR and minor <= _LAST_GPU_MINOR:
            nodes.add(DeviceNode(f"nvidia{minor}", major, minor))
    caps_major = re.search(r"^ *(\d+) nvidia-caps$", Path("/proc/devices").read_text(), re.MULTILINE)
    for major, minor in _character_devices(process_dir / "root", f"{directory}/nvidia-caps"):
        if caps_major and major == int(caps_major[1]) and minor >= _FIRST_SLICE_MINOR:
            nodes.add(DeviceNode(f"nvidia-caps/nvidia-cap{minor}", major, minor))
    return tuple(sorted(nodes, key=lambda node: node.name))


def gpu_minors(nodes: Sequence[DeviceNode]) -> tuple[int, ...]:
    return tuple(node.minor for node in nodes if node.major == _NVIDIA_MAJOR and node.minor <= _LAST_GPU_MINOR)


def claim(process_dir: Path, pids: Sequence[int], nodes: Sequence[DeviceNode]) -> Claim:
    watched = tuple(pids[:_MAX_PIDS])
    if (minors := gpu_minors(nodes)) and not sees_every_device(process_dir):
        return Claim(watched, given_minors=minors)
    held = {minor for pid in watched for minor in _open_minors(process_dir.with_name(str(pid)))}
    return Claim(watched, named_uuids=named_uuids(process_dir), only_open_minor=held.pop() if len(held) == 1 else None)


def _character_devices(root: Path, directory: str) -> Iterator[tuple[int, int]]:
    with (
        contextlib.suppress(OSError),
        pin(root, directory) as pinned,
        os.scandir(f"/proc/self/fd/{pinned.descriptor}") as entries,
    ):
        for entry in islice(entries, _MAX_ENTRIES):
            if entry.name.startswith("nvidia") and stat.S_ISCHR((status := entry.stat(follow_symlinks=False)).st_mode):
                yield os.major(status.st_rdev), os.minor(status.st_rdev)


def sees_every_device(process_dir: Path) -> bool:
    """As a privileged container does, and a process that is in no container."""
    bounding_set = re.search(rb"^CapBnd:\s*(\w+)$", (process_dir / "status").read_bytes(), re.MULTILINE)
    return not bounding_set or bool(int(bounding_set[1], 16) & _CAP_SYS_ADMIN) or shares_namespace(process_dir, "mnt")


def _open_minors(process_dir: Path) -> Iterator[int]:
    with contextlib.suppress(OSError), os.scandir(process_dir / "fd") as entries:
        for entry in islice(entries, _MAX_ENTRIES):
            with contextlib.suppress(OSError):
                if match := re.fullmatch(r"/dev/nvidia([0-9]{1,3})", os.readlink(entry)):
                    yield int(match[1])


def named_uuids(process_dir: Path) -> tuple[str, ...]:
    """Only UUIDs count: the variable may also hold indices, "all" or "void", which say nothing."""
    return tuple(uuid.decode() for uuid in _UUID.findall(visible_devices_variable(process_dir))[:MAX_GPUS])


def visible_devices_variable(process_dir: Path) -> bytes:
    for variable in (process_dir / "environ").read_bytes().split(b"\0"):
        if variable.startswith(b"NVIDIA_VISIBLE_DEVICES="):
            return variable.partition(b"=")[2]
    return b""
