"""Changes to a node's GPUs, made through its state file by a test or a scenario."""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAGIC = b"gpusim state v1\0"
ALIGNMENT = 4096
MAX_GPUS = 32
THROTTLE_BITS = {
    "idle": 0x1,
    "application-clocks": 0x2,
    "power-cap": 0x4,
    "hardware-slowdown": 0x8,
    "sync-boost": 0x10,
    "software-thermal": 0x20,
    "hardware-thermal": 0x40,
    "power-brake": 0x80,
    "display-clock": 0x100,
}


class Gpu(ctypes.Structure):
    """`struct gpu` of src/state.h."""

    _fields_ = (
        ("uuid", ctypes.c_char * 48),
        ("memory_bytes", ctypes.c_uint64),
        ("throttle_reasons", ctypes.c_uint64),
        ("mig", ctypes.c_uint32),
        ("xid_count", ctypes.c_uint32),
        ("xids", ctypes.c_uint32 * 16),
        ("unsupported", ctypes.c_char * 1024),
    )


class Node(ctypes.Structure):
    """The start of `struct state`."""

    _fields_ = (("magic", ctypes.c_char * 16), ("gpu_count", ctypes.c_uint64), ("gpus", Gpu * MAX_GPUS))


@contextmanager
def open_state(state: Path | str) -> Iterator[Node]:
    """The live state, which must not be used after the block."""
    with open(state, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        offset = next(at for at in range(0, len(mapping), ALIGNMENT) if mapping[at : at + len(MAGIC)] == MAGIC)
        # By address, since a mapping cannot close while a view of its buffer exists.
        yield Node.from_address(ctypes.addressof(Node.from_buffer(mapping, offset)))


def gpu_uuids(state: Path | str) -> list[str]:
    """By minor number."""
    with open_state(state) as node:
        return [gpu.uuid.decode() for gpu in node.gpus[: node.gpu_count]]


def set_throttle(state: Path | str, *reasons: str, gpu: int = 0) -> None:
    """Kernels queued from now on run at 80% (power cap), 50% (software thermal) or 25% (hardware) speed."""
    with open_state(state) as node:
        node.gpus[gpu].throttle_reasons = sum(THROTTLE_BITS[reason] for reason in set(reasons))


def inject_xid(state: Path | str, code: int, gpu: int = 0) -> None:
    with open_state(state) as node:
        target = node.gpus[gpu]
        target.xids[target.xid_count % len(target.xids)] = code
        target.xid_count += 1


def set_mig(state: Path | str, enabled: bool = True, gpu: int = 0) -> None:
    with open_state(state) as node:
        node.gpus[gpu].mig = enabled


def set_unsupported(state: Path | str, *functions: str, gpu: int = 0) -> None:
    """Exactly these NVML functions, named without a version suffix, return NOT_SUPPORTED."""
    with open_state(state) as node:
        node.gpus[gpu].unsupported = f",{','.join(functions)},".encode()
