"""Finds the CRI socket of a container's runtime, from the process that the runtime keeps beside the container."""

import os
from itertools import pairwise

from kubectl_gpudebug.agent.discovery import read_status
from kubectl_gpudebug.agent.node.container_trace import oldest
from kubectl_gpudebug.agent.node.containers import Container, container_id
from kubectl_gpudebug.agent.proc import read_proc


def runtime_socket(container: Container) -> str | None:
    """As a path that the monitor can open."""
    if not (processes := [status for pid in container.pids if (status := read_status(pid))]):
        return None
    parent = oldest(processes).parent_pid
    # Where containers share their PIDs, the parent may be in one, and its command line and files are then the pod's.
    cgroups = read_proc(parent, "cgroup")
    if not cgroups or container_id(cgroups):
        return None
    path = socket_of(os.fsdecode(read_proc(parent, "cmdline")).split("\0"))
    return path and f"/proc/{parent}/root{path}"


def socket_of(command: list[str]) -> str | None:
    program, flags = os.path.basename(command[0]), dict(pairwise(command))
    if "conmon" in program:
        return "/run/crio/crio.sock"
    if not program.startswith("containerd-shim"):
        return None
    if flags.get("-namespace") == "moby":
        return "/run/cri-dockerd.sock"
    address = flags.get("-address", "").removeprefix("unix://")
    # /var/run is an absolute link, which would lead back into the monitor's own files.
    return address.removeprefix("/var") if address.startswith("/var/run/") else address or None
