"""Attaches and detaches one process's probes, and never waits for either.

A probe lives as long as its descriptor, so none outlives the agent.
"""

import errno
import os
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from kubectl_gpudebug.agent.guard.thread_room import spare_threads
from kubectl_gpudebug.agent.probes import syscalls
from kubectl_gpudebug.agent.probes.libraries import Library, Site
from kubectl_gpudebug.agent.probes.perf_budget import PERF_BUDGET
from kubectl_gpudebug.agent.probes.program import Entry, Program
from kubectl_gpudebug.agent.probes.workers import Workers

Part = Literal["launches", "others", "watch"]
"""Probes that come and go together. Those of "watch" are never counted."""


class Probe(NamedTuple):
    library: Library
    site: Site
    cookie: int
    entry: Entry
    part: Part


class Linker:
    """The threads that all processes' links share."""

    def __init__(self) -> None:
        self.attacher = Workers("attach", lambda: 1)
        # Side by side, links share some of their grace periods. Each thread counts against the pod's pids.max.
        self.closer = Workers("detach", lambda: spare_threads(2 * PERF_BUDGET))

    def wait(self) -> None:
        self.attacher.wait()
        self.closer.wait()


@dataclass(frozen=True, eq=False)
class _Link:
    probes: frozenset[Probe]
    fd: Future[int]

    @property
    def error(self) -> BaseException | None:
        return self.fd.exception() if self.fd.done() else None


class Links:
    def __init__(self, program: Program, linker: Linker, pid: int) -> None:
        self._program, self._linker, self._pid = program, linker, pid
        self._links: list[_Link] = []
        self._closing: dict[_Link, Future[None]] = {}

    @property
    def attached(self) -> set[Probe]:
        return {probe for link in self._links if link.fd.done() and not link.error for probe in link.probes}

    @property
    def attaching(self) -> set[Probe]:
        return {probe for link in self._links if not link.fd.done() for probe in link.probes}

    @property
    def closing(self) -> set[Probe]:
        self._closing = {link: closed for link, closed in self._closing.items() if not closed.done()}
        return {probe for link in self._closing for probe in link.probes}

    @property
    def failure(self) -> OSError | None:
        """Why the kernel refused some probes. A process that has exited is no refusal."""
        for error in filter(None, (link.error for link in self._links)):
            if not isinstance(error, OSError):
                raise error
            if error.errno != errno.ESRCH:
                return error
        return None

    def want(self, probes: Sequence[Probe]) -> bool:
        """Detaches all others, and attaches those missing in the order given. True if it began to attach any.

        One that is still being detached is left for a later call, since it would fire twice.
        """
        # A call whose return probe was refused would look as if it never returned.
        refused = {
            probe.site for link in self._links if link.error for probe in link.probes if probe.entry == "on_return"
        }
        probes = [probe for probe in probes if probe.entry == "on_return" or probe.site not in refused]
        wanted = set(probes)
        for link in [link for link in self._links if not link.probes <= wanted]:
            self._close(link)
        there = self.closing.union(*(link.probes for link in self._links))
        batches: dict[object, list[Probe]] = {}
        for probe in probes:
            if probe not in there:
                key = (probe.library, probe.entry, probe.part) if self._program.method == "multi" else probe
                batches.setdefault(key, []).append(probe)
        for batch in batches.values():
            self._links.append(_Link(frozenset(batch), self._linker.attacher.submit(partial(self._attach, batch))))
        return bool(batches)

    def detach(self, probe: Probe) -> None:
        for link in [link for link in self._links if probe in link.probes]:
            self._close(link)

    def _close(self, link: _Link) -> None:
        self._links.remove(link)
        if not link.fd.cancel() and not link.error:
            self._closing[link] = self._linker.closer.submit(lambda: os.close(link.fd.result()))

    def _attach(self, probes: Sequence[Probe]) -> int:
        first = probes[0]
        program, path = self._program.entry(first.entry), f"/proc/self/fd/{first.library.file.fd}"
        places, at_return = [(probe.site.offset, probe.cookie) for probe in probes], first.entry == "on_return"
        if self._program.method == "multi":
            return syscalls.link_multi(program, path, self._pid, places, at_return=at_return)
        return syscalls.link_perf(program, path, self._pid, *places[0], at_return=at_return)
