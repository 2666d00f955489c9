"""Keeps probes on the target's CUDA processes as they come and go, and reads what the probes found."""

import itertools
import logging
import time
from collections.abc import Callable, Iterable, Sequence

from kubectl_gpudebug.agent import blind_spots
from kubectl_gpudebug.agent.blind_spot_updates import BlindSpotUpdates
from kubectl_gpudebug.agent.discovery import ProcessStatus, describe
from kubectl_gpudebug.agent.names.namer import Namer
from kubectl_gpudebug.agent.probe_loader import LoadedProbes
from kubectl_gpudebug.agent.probes.libraries import LibraryFinder, MappedLibraries
from kubectl_gpudebug.agent.probes.plan import plan
from kubectl_gpudebug.agent.probes.readings import TallyReader, ThreadReader
from kubectl_gpudebug.agent.probes.slots import MapPart
from kubectl_gpudebug.agent.stripped_runtime import StrippedRuntimes
from kubectl_gpudebug.agent.traced_process import TracedProcess
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import ProcessExit

Incarnation = tuple[int, ...]

_READING_S = 0.25
"""The CPU time that a scan may spend on the target's files, so that hostile ones cannot hold up the guard."""

_log = logging.getLogger(__name__)


class Tracer:
    """One for each target. Several may share the loaded probes, each on a thread of its own."""

    def __init__(self, loaded: LoadedProbes, emit: Callable[[Record], None]) -> None:
        self._loaded = loaded
        self._emit = emit
        self._finder = LibraryFinder()
        self._namer = Namer(emit)
        self._libraries: dict[Incarnation, tuple[int, MappedLibraries]] = {}  # with the code size that they match
        self._stripped_runtimes = StrippedRuntimes()
        self._stripped: dict[Incarnation, tuple[str, ...]] = {}
        self._traced: dict[Incarnation, TracedProcess] = {}
        self._exited: list[TracedProcess] = []  # until their last totals are read
        self._planned: dict[TracedProcess, object] = {}
        self._slots: set[int] = set()
        self._ids = itertools.cycle(range(1, 1 << 16))
        self._maps = [
            MapPart(each, self._slots) for each in (loaded.slots.totals, loaded.slots.details, loaded.slots.threads)
        ]
        self._totals = TallyReader(self._maps[0], evict=False)
        self._details = TallyReader(self._maps[1], evict=True)
        self._threads = ThreadReader(self._maps[2])
        self._spots = BlindSpotUpdates(emit)
        self._lasting = blind_spots.LASTING
        self._any_traced = self._crowded = False

    @property
    def pids(self) -> list[int]:
        return [process.status.pid for process in self._traced.values()]

    @property
    def active(self) -> dict[int, ProcessStatus]:
        """By id. It leaves out forks that have made no call, such as a data loader's workers."""
        return {process.id: process.status for process in self._traced.values() if process.active}

    def follow(self, statuses: Sequence[ProcessStatus]) -> None:
        """Brings the probes in line with the processes that are there now."""
        present = {status.incarnation: status for status in statuses}
        for incarnation in self._libraries.keys() - present.keys():
            self._libraries.pop(incarnation)[1].close()
            self._stripped.pop(incarnation, None)
            if process := self._traced.pop(incarnation, None):
                self._release([process])
                self._exited.append(process)
        until_s = time.thread_time() + _READING_S
        for status in statuses:
            self._examine(status, lambda: time.thread_time() < until_s)
        shares = self._loaded.slots.perf_shares() if self._loaded.program.method == "perf" else {}
        for process in self._traced.values():
            max_sites = shares.get(process.slot)
            inputs = max_sites, tuple(process.libraries), frozenset(process.bypassing), process.entry_only
            if self._planned.get(process) != inputs:
                self._planned[process] = inputs
                process.replan(max_sites)
        self.steer()

    def steer(self) -> None:
        for process in self._traced.values():
            process.steer(time.monotonic_ns(), names_wanted=self._namer.wants_pairing(process.id))

    def drain_lookups(self) -> None:
        if lookups := self._loaded.slots.drain_lookups(self._slots):
            self._namer.note_lookups(lookups, {p.slot: (p.id, p.status.pid) for p in self._traced.values()})

    def drain_events(self) -> bytes:
        self.drain_lookups()
        return self._loaded.program.events.drain()

    def collect(self, start_ns: int, end_ns: int) -> Interval:
        totals, details, threads = self._totals.changes(), self._details.changes(), self._threads.changes()
        processes = [*self._traced.values(), *self._exited]
        collected = []
        for process in processes:
            changes = [*totals.get(process.slot, ()), *details.get(process.slot, ())]
            collected.append(process.collect(changes, threads.get(process.slot, ()), end_ns))
            self._namer.note_changes(process.id, process.status.pid, changes)
        costs_ns = [thread.cost_ns for changes in threads.values() for thread in changes]
        interval = Interval(
            start_ns,
            end_ns,
            tuple(collected),
            dropped_events=sum(process.take_dropped_events() for process in processes),
            overhead_pct=min(100.0, 100 * max(costs_ns, default=0) / max(1, end_ns - start_ns)),
        )
        self._report_blind_spots()
        self._forget_exited(end_ns)
        return interval

    def _report_blind_spots(self) -> None:
        spots = blind_spots.blind_spots(
            self._loaded,
            [*self._traced.values(), *self._exited],
            any_traced=self._any_traced,
            stripped=[name for names in self._stripped.values() for name in names],
            crowded=self._crowded,
        )
        lasting = {key: text for key, text in self._spots.current.items() if key in self._lasting}
        self._spots.note_only(lasting | spots)

    def stop(self) -> None:
        """Stops counting and begins to detach. One more `collect` gives the last totals."""
        self._release(self._traced.values())

    def await_detached(self) -> None:
        self._loaded.closer.wait()

    def finish_naming(self) -> None:
        self._namer.close()

    def leave(self) -> None:
        """Detaches, and frees its slots and map entries for other tracers. Totals not yet collected are lost."""
        self.follow(())
        for reader in (self._totals, self._details, self._threads):
            reader.changes()
        self._forget_exited(time.monotonic_ns())
        self.finish_naming()

    def _examine(self, status: ProcessStatus, has_time: Callable[[], bool]) -> None:
        code_kb, libraries = self._libraries.get(status.incarnation) or (-1, MappedLibraries(self._finder, status.pid))
        process = self._traced.get(status.incarnation)
        if process:
            process.status = status
        before = tuple(libraries)
        if code_kb != status.code_kb:
            complete = libraries.refresh(has_time)
            in_driver = plan(libraries, self._loaded.request.layer, bypassing=(), max_sites=None).layer == "driver"
            stripped = () if in_driver else self._stripped_runtimes.mapped_by(status.pid, has_time)
            self._stripped[status.incarnation] = stripped or ()
            self._libraries[status.incarnation] = status.code_kb if complete and stripped is not None else -1, libraries
        if not libraries or (process and before == tuple(libraries)):
            return
        for library in libraries:
            if library not in before:
                _log.debug(
                    "process %d maps %s (%s, %d functions)",
                    status.own_pid,
                    library.path,
                    library.layer,
                    len(library.sites),
                )
        if not (process := process or self._admit(status, libraries)):
            return
        self._emit(describe(status, process.id, tuple(dict.fromkeys(library.path for library in libraries))))

    def _admit(self, status: ProcessStatus, libraries: MappedLibraries) -> TracedProcess | None:
        if (slot := self._loaded.slots.take()) is None:
            self._crowded = True
            return None
        in_use = {process.id for process in (*self._traced.values(), *self._exited)}
        process_id = next(each for each in self._ids if each not in in_use)
        try:
            process = TracedProcess(self._loaded, slot, process_id, status, libraries)
        except OSError:
            self._loaded.slots.give_back(slot)
            return None
        self._slots.add(slot)
        self._loaded.slots.join_budget(slot, lambda: process.active)
        self._traced[status.incarnation] = process
        self._any_traced = True
        return process

    def _release(self, processes: Iterable[TracedProcess]) -> None:
        probes = []
        for process in processes:
            process.stop_counting(time.monotonic_ns())
            self._loaded.slots.leave_budget(process.slot)
            _log.debug("process %d: detaching all probes", process.status.own_pid)
            probes += [(calls, process, probe) for calls, probe in process.probes_with_call_counts()]
        for part in self._maps:
            part.expire()  # an older reading would lack the last calls
        # Most called first: with perf events the last probe may have to wait for seconds.
        for _, process, probe in sorted(probes, key=lambda row: -row[0]):
            process.detach(probe)

    def _forget_exited(self, now_ns: int) -> None:
        if slots := {process.slot for process in self._exited}:
            self._totals.forget(slots)
            self._details.forget(slots)
        self._threads.forget_ended({process.slot: process.status.pid for process in self._traced.values()})
        for process in self._exited:
            self._slots.remove(process.slot)
            self._loaded.slots.give_back(process.slot)
            self._planned.pop(process, None)
            self._lasting |= blind_spots.lasting_after_exit(process)
            self._namer.forget(process.id)
            self._emit(ProcessExit(process.id, now_ns))
        self._exited.clear()
