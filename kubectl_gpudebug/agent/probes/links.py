"""Attaches and detaches one process's probes. A probe lives as long as its descriptor, so none outlives the agent."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubectl_gpudebug.agent.probes import syscalls
from kubectl_gpudebug.agent.probes.closer import Closer
from kubectl_gpudebug.agent.probes.libraries import Library, Site
from kubectl_gpudebug.agent.probes.program import Entry, Program


class Probe(NamedTuple):
    library: Library
    site: Site
    cookie: int
    watch_only: bool
    entry_only: bool


@dataclass(frozen=True, eq=False)
class _Group:
    """Probes that can only be detached together."""

    probes: frozenset[Probe]
    fds: list[int]


class Links:
    def __init__(self, program: Program, closer: Closer, pid: int) -> None:
        self._program = program
        self._closer = closer
        self._pid = pid
        self._groups: list[_Group] = []
        self._closing: dict[_Group, list[threading.Event]] = {}

    @property
    def attached(self) -> set[Probe]:
        return {probe for group in self._groups for probe in group.probes}

    @property
    def closing(self) -> set[Probe]:
        self._closing = {group: ends for group, ends in self._closing.items() if not all(e.is_set() for e in ends)}
        return {probe for group in self._closing for probe in group.probes}

    def detach_all_but(self, wanted: Sequence[Probe]) -> None:
        """Does not wait. Groups close in the order in which they were attached."""
        keep = set(wanted)
        for group in [group for group in self._groups if not group.probes <= keep]:
            self._close(group)

    def detach(self, probe: Probe) -> None:
        for group in [group for group in self._groups if probe in group.probes]:
            self._close(group)

    def attach(self, wanted: Sequence[Probe]) -> None:
        """Adds what is missing, apart from probes that are still being detached. Raises OSError."""
        there = self.attached | self.closing
        batches: dict[object, list[Probe]] = {}
        for probe in wanted:
            if probe not in there:
                key = (probe.library, probe.watch_only) if self._program.method == "multi" else probe
                batches.setdefault(key, []).append(probe)
        for probes in batches.values():
            group = _Group(frozenset(probes), [])
            self._groups.append(group)
            # Returns first, so that every call seen to begin is seen to end.
            entries: tuple[Entry, ...] = ("on_entry_alone",) if probes[0].entry_only else ("on_return", "on_entry")
            try:
                for entry in entries:
                    group.fds.append(self._link(entry, probes))
            except OSError:
                self._close(group)
                raise

    def _close(self, group: _Group) -> None:
        self._groups.remove(group)
        self._closing[group] = [self._closer.close(fd) for fd in group.fds]

    def _link(self, entry: Entry, probes: Sequence[Probe]) -> int:
        program, path = self._program.entry(entry), f"/proc/self/fd/{probes[0].library.file.fd}"
        places = [(probe.site.offset, probe.cookie) for probe in probes]
        if self._program.method == "multi":
            return syscalls.link_multi(program, path, self._pid, places, at_return=entry == "on_return")
        return syscalls.link_perf(program, path, self._pid, *places[0], at_return=entry == "on_return")
