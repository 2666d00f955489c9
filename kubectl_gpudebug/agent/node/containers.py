"""Tells which container a process is in, and that container's names, with no word to Kubernetes or the runtime."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kubectl_gpudebug.agent.discovery import ProcessGroups
from kubectl_gpudebug.agent.proc import read_proc
from kubectl_gpudebug.errors import GpuDebugError

_LOG_LINKS = Path("/var/log/containers")

# Straight below the pod's cgroup: a container may make cgroups of any name further down. CRI-O's conmon is left out.
_CGROUP = re.compile(rb"pod[0-9a-f_-]{32,36}(?:\.slice)?[/:](?:(?:cri-containerd|crio|docker)[-:])?([0-9a-f]{64})\b")
_LOG_FILE = re.compile(r".*/([a-z0-9-]+)_([a-z0-9.-]+)_([0-9a-f-]+)/([a-z0-9-]+)/\d+\.log")
_ID_IN_LINK = re.compile(r"-([0-9a-f]{64})\.log$")
_TERMINATION_LOG = re.compile(rb"/([0-9a-f-]{32,36})/containers/([a-z0-9-]+)/[0-9a-f]+ ")


@dataclass(frozen=True)
class Names:
    namespace: str
    pod: str
    uid: str
    container: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pod}/{self.container}"


@dataclass(frozen=True)
class Container:
    id: str
    names: Names
    pids: tuple[int, ...]
    return_probes: bool = True  # its pod's annotation can forbid them


def container_id(cgroups: bytes) -> str | None:
    """From /proc/PID/cgroup, under the cgroupfs and systemd drivers, on v1 and v2."""
    match = _CGROUP.search(cgroups)
    return match[1].decode() if match else None


class LogLinks:
    """The kubelet links POD_NAMESPACE_CONTAINER-ID.log to each container's log. A pod's sandbox has no link."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._links: dict[str, Names | None] = {}
        self._by_id: dict[str, Names] = {}
        self._cut: dict[tuple[str, str], Names] = {}  # a long name leaves no room for the ID

    def refresh(self) -> None:
        """Raises OSError if the directory cannot be read."""
        present = os.listdir(self._directory)
        if self._links.keys() == set(present):
            return
        self._links = {link: self._links.get(link) or self._read(link) for link in present}
        self._by_id, self._cut = {}, {}
        for link, names in self._links.items():
            if names and (match := _ID_IN_LINK.search(link)):
                self._by_id[match[1]] = names
            elif names:
                self._cut[names.uid, names.container] = names

    def names_of(self, id: str, pids: Sequence[int]) -> Names | None:
        if id in self._by_id or not self._cut:
            return self._by_id.get(id)
        # The kubelet mounts a file from a directory that is named after the pod and the container.
        mounted = _TERMINATION_LOG.findall(read_proc(pids[0], "mountinfo"))
        cgroups = read_proc(pids[0], "cgroup").replace(b"_", b"-")
        found = (self._cut.get((uid.decode(), name.decode())) for uid, name in mounted if uid in cgroups)
        return next(filter(None, found), None)

    def _read(self, link: str) -> Names | None:
        with contextlib.suppress(OSError):
            if match := _LOG_FILE.fullmatch(os.readlink(self._directory / link)):
                return Names(*match.groups())
        return None


class ContainerScanner:
    """Lists the node's running containers. Of a process that it has met before, it reads nothing."""

    def __init__(self) -> None:
        _check_surroundings()
        self._links = LogLinks(_LOG_LINKS)
        self._groups = ProcessGroups(lambda pid, _: container_id(read_proc(pid, "cgroup")))
        self._names: dict[str, Names] = {}

    def scan(self) -> dict[str, Container]:
        """By ID. Raises OSError if the links cannot be read."""
        self._links.refresh()
        pids = defaultdict(list)
        for pid, id in self._groups.scan().items():
            pids[id].append(pid)
        self._names = {id: names for id in pids if (names := self._names.get(id) or self._links.names_of(id, pids[id]))}
        return {id: Container(id, names, tuple(pids[id])) for id, names in self._names.items()}


def _check_surroundings() -> None:
    remedy = "Run it as `kubectl gpu-debug monitor manifest` describes."
    if not _LOG_LINKS.is_dir():
        raise GpuDebugError(f"the monitor finds no {_LOG_LINKS}, from which it takes the containers' names", remedy)
    try:
        alone = Path("/proc/1/ns/mnt").samefile("/proc/self/ns/mnt")
    except PermissionError:
        raise GpuDebugError("the monitor may not read the node's processes: it must be privileged", remedy) from None
    if alone:
        raise GpuDebugError("the monitor must run in a container that shares the node's PIDs (hostPID)", remedy)
