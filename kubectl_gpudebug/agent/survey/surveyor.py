"""Decides which of the target's processes get probes, and opens their libraries. Its reads may block."""

import logging
import time
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from kubectl_gpudebug.agent import address_space
from kubectl_gpudebug.agent.discovery import Incarnation, ProcessStatus, command_of, describe, rank_of, read_status
from kubectl_gpudebug.agent.probes.libraries import Library, LibraryFinder, MappedLibraries
from kubectl_gpudebug.agent.probes.plan import plan
from kubectl_gpudebug.agent.survey.driver_use import DriverUse, driver_data
from kubectl_gpudebug.agent.survey.stripped_runtime import StrippedRuntimes
from kubectl_gpudebug.records.apis import Layer
from kubectl_gpudebug.records.trace import Process

_READING_S = 0.25
"""The CPU time that one survey may spend on the target's files, so that hostile ones cannot hide a newcomer."""
_MAX_DEPTH = 32

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CudaProcess:
    status: ProcessStatus
    libraries: tuple[Library, ...]
    too_many_libraries: bool
    description: Process  # with no id yet
    since_ns: int  # it may have been calling into its newest library from then on


@dataclass(frozen=True)
class Survey:
    at_ns: int
    processes: list[ProcessStatus]
    cuda: Mapping[Incarnation, CudaProcess] = field(default_factory=dict)
    stripped: Collection[str] = ()  # files whose calls no probe can see


@dataclass
class _Known:
    status: ProcessStatus
    since_ns: int  # the last look that found nothing new to probe
    use: DriverUse = field(default_factory=DriverUse)
    libraries: MappedLibraries | None = None  # once it may be probed
    code_kb: int = -1  # that `libraries` match
    stripped: tuple[str, ...] = ()
    cuda: CudaProcess | None = None

    @cached_property
    def is_a_rank(self) -> bool:
        """A worker inherits its parent's rank. A rank that hangs before it uses CUDA must still be seen."""
        return rank_of(self.status.pid) not in (None, rank_of(self.status.parent_pid))


class Surveyor:
    def __init__(self, list_pids: Callable[[], Iterable[int]], layer: Layer | None) -> None:
        """With no `layer`, it only lists the processes."""
        self._list_pids, self._layer = list_pids, layer
        self._finder, self._stripped_runtimes = LibraryFinder(), StrippedRuntimes()
        self._known: dict[int, _Known] = {}
        self._at_ns = 0

    def survey(self, on_gpu: Container[int] = ()) -> Survey:
        """`on_gpu` are the PIDs that NVML lists."""
        began_ns = time.monotonic_ns()
        self._list()
        self._at_ns = began_ns
        until_s = time.thread_time() + _READING_S
        for known in sorted(self._known.values(), key=lambda each: each.status.incarnation[1]) if self._layer else ():
            if known.libraries is None and (known.status.pid in on_gpu or self._may_use_cuda(known)):
                known.libraries = MappedLibraries(self._finder, known.status.pid)
            if known.libraries is None or self._examine(known, known.libraries, lambda: time.thread_time() < until_s):
                known.since_ns = began_ns
        everyone = self._known.values()
        return Survey(
            began_ns,
            [known.status for known in everyone],
            {known.status.incarnation: known.cuda for known in everyone if known.cuda},
            [name for known in everyone for name in known.stripped],
        )

    def _list(self) -> None:
        before, self._known = self._known, {}
        for pid in self._list_pids():
            known = before.get(pid)
            # A traced process is read whole, since it may have installed a seccomp filter.
            status = read_status(pid, known.status if known and not known.cuda else None)
            if status and known and known.status.incarnation == status.incarnation:
                self._known[pid], known.status = before.pop(pid), status
            elif status:
                self._known[pid] = _Known(status, self._at_ns)
                if not status.forked and _log.isEnabledFor(logging.DEBUG):
                    _log.debug("process %d found: %s", status.own_pid, command_of(pid))
        for known in before.values():
            if known.libraries is not None:
                _log.debug("process %d is gone", known.status.own_pid)

    def _may_use_cuda(self, known: _Known) -> bool:
        """A fork, and any descendant of a process that has the driver, is likely a worker and has to show a sign."""
        ancestors = self._ancestors_data(known.status)
        if not (ancestors or known.status.forked) or known.use.has_driver_thread(known.status):
            return True
        if not known.status.forked and known.is_a_rank:
            return True
        known.use.locate_data(known.status, ancestors)
        return known.use.data_changed(known.status) if ancestors else known.use.data is not None

    def _ancestors_data(self, status: ProcessStatus) -> address_space.Mapping | None:
        for _ in range(_MAX_DEPTH):
            if not (parent := self._known.get(status.parent_pid)):
                break
            if parent.use.data:
                return parent.use.data
            status = parent.status
        return None

    def _examine(self, known: _Known, libraries: MappedLibraries, has_time: Callable[[], bool]) -> bool:
        """False if time ran out."""
        assert self._layer
        status, before, complete = known.status, known.cuda, True
        if known.code_kb != status.code_kb:
            complete = libraries.refresh(has_time)
            in_driver = plan(libraries, self._layer, bypassing=(), max_sites=None).layer == "driver"
            stripped = () if in_driver else self._stripped_runtimes.mapped_by(status.pid, has_time)
            complete &= stripped is not None
            known.stripped, known.code_kb = stripped or (), status.code_kb if complete else -1
            if not known.use.data and (driver := next((each for each in libraries if each.layer == "driver"), None)):
                known.use.data = driver_data(status.pid, driver.path)
        found = tuple(libraries)
        if before and before.libraries == found:
            known.cuda = CudaProcess(status, found, libraries.too_many, before.description, before.since_ns)
        elif found or before:
            for library in set(found).difference(before.libraries if before else ()):
                details = library.path, library.layer, len(library.sites)
                _log.debug("process %d maps %s (%s, %d functions)", status.own_pid, *details)
            description = describe(status, 0, tuple(dict.fromkeys(library.path for library in found)))
            known.cuda = CudaProcess(status, found, libraries.too_many, description, known.since_ns)
        return complete
