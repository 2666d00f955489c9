"""Limits on our own cgroup, which is written only once it is known to hold nothing but our processes."""

import logging
import os
import time
from pathlib import Path

from kubectl_gpudebug.agent.cgroup import Cgroup

_PERIOD_US = 100_000
_LEAST_QUOTA_US = 1000  # the kernel takes no less
# While another client's agent starts, the runtime's own process is in the cgroup for a moment.
_STRANGER_WAIT_S = 1.0

_log = logging.getLogger(__name__)


class CannotCapError(Exception):
    """The text says why."""


class OwnCgroup:
    def __init__(self, cgroup: Cgroup | None, proc: Path) -> None:
        if cgroup is None:
            raise CannotCapError("its cgroup is not mounted in the debug container")
        if any(entry.is_dir() for entry in cgroup.directory.iterdir()):
            raise CannotCapError(f"its cgroup {cgroup.name} has other cgroups below it")
        self._cgroup = cgroup
        self.agents = _count_agents(cgroup, proc)

    def cap_memory(self, limit_bytes: int) -> None:
        """Swap gets no share: the pod's allowance of it is the workload's too."""
        if self._cgroup.version == 2:
            self._write("memory.max", limit_bytes)
            if self._has("memory.swap.max"):
                self._write("memory.swap.max", 0)
            # The kubelet has the whole container killed together, which would leave nothing to reap the agent.
            if self._has("memory.oom.group"):
                self._write("memory.oom.group", 0)
        elif self._has("memory.memsw.limit_in_bytes"):
            # The limit with swap may never be below the one without, and an earlier trace may have set both.
            self._write("memory.memsw.limit_in_bytes", -1)
            self._write("memory.limit_in_bytes", limit_bytes)
            self._write("memory.memsw.limit_in_bytes", limit_bytes)
        else:
            self._write("memory.limit_in_bytes", limit_bytes)
            self._write("memory.swappiness", 0)
        _log.debug("guard: own memory capped at %d MiB (cgroup v%d)", limit_bytes >> 20, self._cgroup.version)

    def cap_cpu(self, cores: float) -> None:
        quota_us = max(_LEAST_QUOTA_US, round(cores * _PERIOD_US))
        if self._cgroup.version == 2:
            self._write("cpu.max", f"{quota_us} {_PERIOD_US}")
        else:
            self._write("cpu.cfs_period_us", _PERIOD_US)
            self._write("cpu.cfs_quota_us", quota_us)
        _log.debug("guard: own CPU capped at %.2f cores", cores)

    def _has(self, name: str) -> bool:
        return (self._cgroup.directory / name).exists()

    def _write(self, name: str, value: int | str) -> None:
        try:
            descriptor = os.open(self._cgroup.directory / name, os.O_WRONLY | os.O_TRUNC)
            try:
                os.write(descriptor, str(value).encode())
            finally:
                os.close(descriptor)
        except OSError as error:
            raise CannotCapError(f"{name} of its cgroup cannot be written ({error.strerror})") from error


def _count_agents(cgroup: Cgroup, proc: Path) -> int:
    give_up_at = time.monotonic() + _STRANGER_WAIT_S
    while True:
        commands = _eldest_commands(cgroup, proc)
        strangers = [pid for pid, command in commands.items() if not _is_ours(command)]
        if not strangers:
            return max(1, sum(b"wait" not in command for command in commands.values()))
        if time.monotonic() >= give_up_at:
            raise CannotCapError(f"its cgroup {cgroup.name} also holds process {strangers[0]}, which is not ours")
        time.sleep(0.05)


def _eldest_commands(cgroup: Cgroup, proc: Path) -> dict[int, list[bytes]]:
    """The command of each process that does not descend from another in the cgroup."""
    pids = set(cgroup.pids())
    commands: dict[int, list[bytes]] = {}
    for pid in sorted(pids):
        try:
            parent = int((proc / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()[1])
            if parent == 0 or parent not in pids:
                commands[pid] = (proc / str(pid) / "cmdline").read_bytes().split(b"\0")
        except (FileNotFoundError, ProcessLookupError):
            commands[pid] = []  # just gone, or listed as 0 because it is in another PID namespace
    return commands


def _is_ours(command: list[bytes]) -> bool:
    return any(os.path.basename(word) == b"gpu-debug" or word.startswith(b"kubectl_gpudebug.agent") for word in command)
