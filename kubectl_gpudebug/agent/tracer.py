"""Keeps probes on the target's CUDA processes as they come and go, and reads what the probes found."""

import itertools
import logging
import math
import platform
import time
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from kubectl_gpudebug.agent import blind_spots
from kubectl_gpudebug.agent.blind_spot_updates import BlindSpotUpdates
from kubectl_gpudebug.agent.discovery import Incarnation, ProcessStatus
from kubectl_gpudebug.agent.memory_kinds import MapsReader
from kubectl_gpudebug.agent.names.namer import Namer
from kubectl_gpudebug.agent.probe_loader import LoadedProbes
from kubectl_gpudebug.agent.probes.readings import TallyReader, ThreadReader
from kubectl_gpudebug.agent.probes.slots import MapPart
from kubectl_gpudebug.agent.survey.surveyor import CudaProcess, Survey
from kubectl_gpudebug.agent.traced_process import TracedProcess
from kubectl_gpudebug.analysis.catalog import linux_kernels
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import ProcessExit

_log = logging.getLogger(__name__)


class Tracer:
    """One for each target. Several may share the loaded probes, each on a thread of its own."""

    def __init__(self, loaded: LoadedProbes, emit: Callable[[Record], None], *, return_probes: bool = True) -> None:
        self._began_ns: int | None = None  # when the first processes' probes were live
        self.ends_at_ns = math.inf
        self._loaded = loaded
        self._emit = emit
        self._return_probes = return_probes and loaded.request.return_probes
        self._namer = Namer(emit)
        self._maps_reader = MapsReader()
        self._survey = Survey(0, [])
        self._traced: dict[Incarnation, TracedProcess] = {}
        self._exited: list[TracedProcess] = []  # until their last totals are read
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
    def processes(self) -> dict[int, ProcessStatus]:
        """Those that have probes, by id."""
        return {process.id: process.found.status for process in self._traced.values()}

    @property
    def attaching(self) -> bool:
        return any(process.attaching for process in self._traced.values())

    def has_return_probes(self, statuses: Iterable[ProcessStatus]) -> bool:
        filtered = any(status.seccomp_filtered for status in statuses)
        return self._return_probes and linux_kernels.return_probes_are_safe(
            platform.machine(), platform.release(), filtered
        )

    def follow(self, survey: Survey) -> None:
        """Plans the probes for the processes that are there now. `steer` attaches them."""
        self._survey = survey
        if gone := [self._traced.pop(incarnation) for incarnation in self._traced.keys() - survey.cuda.keys()]:
            self._release(gone)
            self._exited += gone
        for incarnation, found in survey.cuda.items():
            before = self._traced.get(incarnation)
            process = before or self._admit(found)
            if process and not (before and before.found.description is found.description):
                self._emit(replace(found.description, id=process.id))
        shares = self._loaded.slots.perf_shares() if self._loaded.program.method == "perf" else {}
        for incarnation, process in self._traced.items():
            found = survey.cuda[incarnation]
            process.follow(found, shares.get(process.slot), entry_only=not self.has_return_probes([found.status]))

    def begin(self) -> None:
        """From now on, the time before a process's probes are live is untraced."""
        self._began_ns = time.monotonic_ns()
        for process in self._traced.values():
            process.coverage.begin(self._began_ns)

    def steer(self, agent_share: float = 0.0) -> None:
        """`agent_share` is what the agent itself takes of the target's time."""
        for process in self._traced.values():
            process.limit.ends_at_s = self.ends_at_ns / 1e9
            process.steer(names_wanted=self._namer.wants_pairing(process.id), agent_share=agent_share)

    def drain_lookups(self) -> None:
        if lookups := self._loaded.slots.drain_lookups(self._slots):
            self._namer.note_lookups(lookups, {p.slot: (p.id, p.found.status.pid) for p in self._traced.values()})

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
            self._namer.note_changes(process.id, process.found.status.pid, changes)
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
            self._survey,
            any_traced=self._any_traced,
            return_probes=self._return_probes,
            crowded=self._crowded,
        )
        lasting = {key: text for key, text in self._spots.current.items() if key in self._lasting}
        self._spots.note_only(lasting | spots)

    def stop(self) -> None:
        """Stops counting and begins to detach. One more `collect` gives the last totals."""
        self._release(self._traced.values())

    def await_detached(self) -> None:
        self._loaded.linker.wait()

    def finish_naming(self) -> None:
        self._namer.close()

    def leave(self) -> None:
        """Detaches, and frees its slots and map entries for other tracers. Totals not yet collected are lost."""
        self.follow(Survey(time.monotonic_ns(), []))
        for reader in (self._totals, self._details, self._threads):
            reader.changes()
        self._forget_exited(time.monotonic_ns())
        self.finish_naming()

    def _admit(self, found: CudaProcess) -> TracedProcess | None:
        if (slot := self._loaded.slots.take()) is None:
            self._crowded = True
            return None
        in_use = {process.id for process in (*self._traced.values(), *self._exited)}
        process_id = next(each for each in self._ids if each not in in_use)
        since_ns = self._began_ns and max(self._began_ns, found.since_ns)
        try:
            process = TracedProcess(self._loaded, slot, process_id, found, since_ns, self._maps_reader)
        except OSError:
            self._loaded.slots.give_back(slot)
            return None
        self._slots.add(slot)
        self._traced[found.status.incarnation] = process
        self._any_traced = True
        return process

    def _release(self, processes: Iterable[TracedProcess]) -> None:
        probes = []
        for process in processes:
            process.stop_counting()
            self._loaded.slots.leave_budget(process.slot)
            _log.debug("process %d: detaching all probes", process.found.status.own_pid)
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
        self._threads.forget_ended({process.slot: process.found.status.pid for process in self._traced.values()})
        for process in self._exited:
            self._slots.remove(process.slot)
            self._loaded.slots.give_back(process.slot)
            self._lasting |= blind_spots.lasting_after_exit(process)
            self._namer.forget(process.id)
            self._emit(ProcessExit(process.id, now_ns))
        self._exited.clear()
