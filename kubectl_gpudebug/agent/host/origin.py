"""Where a process came from and whom it talks to."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from kubectl_gpudebug.agent.discovery import ProcessStatus, command_of
from kubectl_gpudebug.agent.host import network
from kubectl_gpudebug.agent.proc import TICK_NS, read_proc, read_stat
from kubectl_gpudebug.records.host import Origin

_MAX_PARENTS = 8
_MAX_DESCRIPTORS = 8192
_MAX_MAPS_BYTES = 4 << 20
_MAX_PATH_CHARACTERS = 300
_VERBS_DEVICES = Path("/sys/class/infiniband_verbs")
_NUMERICAL_LIBRARY = re.compile(
    rb"/(?:lib)?(cublas|cudnn|cufft|cusolver|cusparse|torch|tensorflow|nvinfer|onnxruntime|ggml|xla_cuda)[\w-]*"
    rb"\.so[\d.]*(?: \(deleted\))?\n"
)


def read_origin(
    id: int,
    process: ProcessStatus,
    members: Collection[int],
    namespace: Callable[[], Mapping[int, network.Socket] | None],
) -> Origin:
    """All but the hash. `namespace` is slow on a large node, so it is called only for a process that has sockets."""
    pid = process.pid
    opened = _open_files(pid)
    inodes = [int(name[8:-1]) for name in opened or () if name.startswith("socket:[")]
    table = None if opened is None else namespace() if inodes else {}
    sockets = [table[inode] for inode in inodes if inode in table] if table else []
    maps = read_proc(pid, "maps", _MAX_MAPS_BYTES)
    return Origin(
        id,
        executable=_link(f"/proc/{pid}/exe"),
        parents=tuple(itertools.islice(_parents(process.parent_pid, members), _MAX_PARENTS)),
        age_s=round(time.clock_gettime(time.CLOCK_BOOTTIME) - process.incarnation[1] * TICK_NS / 1e9, 1),
        connections=None if table is None else network.connections(sockets, table),
        listening_ports=None if table is None else network.listening_ports(sockets),
        transports=transports(opened or (), maps, network.reaches_another_host(sockets)),
        numerical_libraries=numerical_libraries(maps),
    )


def numerical_libraries(maps: bytes) -> tuple[str, ...]:
    return tuple(sorted({name.decode() for name in _NUMERICAL_LIBRARY.findall(maps)}))


def transports(
    opened: Collection[str], maps: bytes, reaches_another_host: bool, devices: Path = _VERBS_DEVICES
) -> tuple[str, ...]:
    """NCCL always opens sockets to find its peers, so they count only where there is nothing better."""
    found = set()
    for name in opened:
        if name.startswith("/dev/infiniband/uverbs"):
            driver = _link(f"{devices}/{os.path.basename(name)}/device/driver")
            efa = driver.endswith("/efa") if driver else b"/libfabric.so" in maps and b"/libefa.so" in maps
            found.add("efa" if efa else "infiniband")
    shared_memory = b" /dev/shm/nccl-" in maps
    if not found and reaches_another_host and (shared_memory or b"/libnccl" in maps):
        found.add("socket")
    return (*sorted(found), *(["shared-memory"] if shared_memory else []))


def _open_files(pid: int) -> set[str] | None:
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
        return {name for entry in itertools.islice(entries, _MAX_DESCRIPTORS) if (name := _link(entry.path))}
    return None


def _link(path: str) -> str | None:
    try:
        return os.readlink(os.fsencode(path)).decode(errors="replace")[:_MAX_PATH_CHARACTERS]
    except OSError:
        return None


def _parents(pid: int, members: Collection[int]) -> Iterator[str]:
    """Of a process outside the target, only the name: recordings get shared, and its arguments are not ours."""
    while pid:
        name, stat = read_stat(pid)
        if not stat:
            return
        yield command_of(pid) if pid in members else name
        pid = int(stat[1])
