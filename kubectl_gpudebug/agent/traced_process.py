"""One process under trace: which of its probes are attached, and when they count."""

import itertools
import logging
import platform
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from kubectl_gpudebug.agent import totals
from kubectl_gpudebug.agent.address_space import AddressSpace
from kubectl_gpudebug.agent.discovery import ProcessStatus
from kubectl_gpudebug.agent.overhead_limit import OverheadLimit
from kubectl_gpudebug.agent.probe_loader import LoadedProbes
from kubectl_gpudebug.agent.probes import layout
from kubectl_gpudebug.agent.probes.libraries import MappedLibraries
from kubectl_gpudebug.agent.probes.links import Links, Probe
from kubectl_gpudebug.agent.probes.plan import Place, Plan, plan
from kubectl_gpudebug.agent.probes.readings import Change, ThreadChange
from kubectl_gpudebug.agent.runtime_sampling import RuntimeSampling
from kubectl_gpudebug.analysis.catalog import linux_kernels
from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS, PER_THREAD_SUFFIXES
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.totals import ProcessTotals

_BYPASSES_TO_BELIEVE = 5
_windows = itertools.count(1)

_log = logging.getLogger(__name__)


class TracedProcess:
    def __init__(
        self, loaded: LoadedProbes, slot: int, process_id: int, status: ProcessStatus, libraries: MappedLibraries
    ) -> None:
        """Raises OSError if the process has gone."""
        self.slot, self.id, self.status, self.libraries = slot, process_id, status, libraries
        self.state = loaded.program.claim(slot, status, process_id)
        self.plan = Plan()
        self.bypassing: set[Api] = set()
        self.failure: OSError | None = None
        self.paused_ever = False
        self.seen_flags = 0
        self.seen_operations: set[str] = set()
        self._loaded = loaded
        self._links = Links(loaded.program, loaded.closer, status.pid)
        self._overhead_limit = OverheadLimit(loaded.request.max_overhead_pct, time.monotonic())
        self._runtime_sampling = RuntimeSampling()
        self._counted: list[Probe] = []
        self._watch_only: list[Probe] = []
        self._settled: tuple[bool, bool] | None = None  # what the links were last brought in line with
        self._restart_due = False
        self._bypasses: Counter[Api] = Counter()
        self._calls: Counter[Api] = Counter()
        self._busiest_share = 1.0
        self._cost_ns = self._gap_count = self._gap_ns = self._dropped = 0
        self._clock_ns: int | None = None
        self._traced_ns = self._present_ns = 0
        self._space: AddressSpace | None = None

    @property
    def active(self) -> bool:
        return not self.status.forked or bool(self.state.cost_ns)

    @property
    def entry_only(self) -> bool:
        safe = linux_kernels.return_probes_are_safe(
            platform.machine(), platform.release(), self.status.seccomp_filtered
        )
        return not (safe and self._loaded.return_probes)

    def replan(self, max_sites: int | None) -> None:
        self.plan = plan(self.libraries, self._loaded.request.layer, self.bypassing, max_sites)
        self._counted = [self._probe(place, watch_only=False) for place in self.plan.counted]
        # Pairing needs to know that the runtime call has not returned yet.
        self._watch_only = (
            [] if self.entry_only else [self._probe(place, watch_only=True) for place in self.plan.watch_only]
        )
        self._settled = self.failure = None

    def steer(self, now_ns: int, *, names_wanted: bool) -> None:
        """Call it many times a second: it accounts for the cost so far, and opens or closes a window."""
        cost_ns = self.state.cost_ns - self._cost_ns
        self._cost_ns += cost_ns
        was_tracing = self._overhead_limit.tracing
        self._overhead_limit.spend(cost_ns * self._busiest_share / 1e9, now_ns / 1e9)
        if was_tracing != self._overhead_limit.tracing:
            change, limit_pct = "paused" if was_tracing else "resumed", self._loaded.request.max_overhead_pct
            _log.debug("process %d: tracing %s (overhead limit %g%%)", self.status.own_pid, change, limit_pct)
        self._runtime_sampling.advance(now_ns / 1e9, calls_seen=cost_ns > 0, names_wanted=names_wanted)
        wanted = self._overhead_limit.tracing, self._overhead_limit.tracing and self._runtime_sampling.watching
        self._account(now_ns)
        if wanted != self._settled:
            self.paused_ever |= not self._overhead_limit.tracing
            self._settle(*wanted)

    def stop_counting(self, now_ns: int) -> None:
        self._account(now_ns)
        self.state.window = self.state.watch_window = 0
        self._clock_ns = None

    def probes_with_call_counts(self) -> Iterator[tuple[int, Probe]]:
        return ((self._calls[probe.site.function.api], probe) for probe in self._links.attached)

    def detach(self, probe: Probe) -> None:
        self._links.detach(probe)

    def collect(self, changes: Sequence[Change], threads: Sequence[ThreadChange], now_ns: int) -> ProcessTotals:
        self._account(now_ns)
        self._learn(changes, threads, now_ns)
        # One snapshot at most, and only if a copy needs it. The last one stands in for a process that has exited.
        snapshot = cache(self._address_space)
        result = ProcessTotals(
            self.id,
            self._traced_ns,
            self._present_ns,
            calls=totals.call_totals(changes),
            errors=totals.error_totals(changes),
            kernels=totals.kernel_totals(changes),
            copies=totals.copy_totals(changes, cache(lambda page: snapshot().memory_kind(page))),
            threads=totals.thread_totals(threads, self.state.window, now_ns),
            gap_count=(gap_count := self.state.gap_count) - self._gap_count,
            gap_ns=(gap_ns := self.state.gap_ns) - self._gap_ns,
        )
        self._traced_ns = self._present_ns = 0
        self._gap_count, self._gap_ns = gap_count, gap_ns
        return result

    def take_dropped_events(self) -> int:
        before, self._dropped = self._dropped, self.state.dropped_events
        return int(self._dropped - before)

    def _address_space(self) -> AddressSpace:
        fresh = AddressSpace(self.status.pid)
        self._space = fresh if fresh or self._space is None else self._space
        return self._space

    def _learn(self, changes: Sequence[Change], threads: Sequence[ThreadChange], now_ns: int) -> None:
        if costs_ns := [thread.cost_ns for thread in threads if thread.cost_ns]:
            self._busiest_share = max(costs_ns) / sum(costs_ns)
        for change in changes:
            if change.kind == layout.TallyKind.CALL:
                self._calls[APIS[change.api]] += change.calls
                self.seen_operations.add(APIS[change.api].operation)
                self.seen_flags |= change.flags
            elif change.kind == layout.TallyKind.BYPASS:
                self._bypasses[APIS[change.api]] += change.calls
            elif change.kind == layout.TallyKind.ALIAS and change.new:
                self._runtime_sampling.learned(now_ns / 1e9)
        self.bypassing = {api for api, count in self._bypasses.items() if count >= _BYPASSES_TO_BELIEVE}

    def _account(self, now_ns: int) -> None:
        if self._clock_ns is not None:
            elapsed_ns = max(0, now_ns - self._clock_ns)
            self._present_ns += elapsed_ns
            self._traced_ns += elapsed_ns if self.state.window else 0
            self._clock_ns += elapsed_ns

    def _settle(self, tracing: bool, watching: bool) -> None:
        wanted = [*(self._counted if tracing else ()), *(self._watch_only if watching else ())]
        if not tracing:
            self.state.window = 0
        if not watching:
            self.state.watch_window = 0
        before = self._links.attached
        self._links.detach_all_but(wanted)
        try:
            self._links.attach(wanted)
        except OSError as error:
            self.failure = error
        if (now := self._links.attached) != before:
            counts = len(now - before), len(before - now), len(now)
            _log.debug(
                "process %d: probes attached to %d functions and detached from %d; %d now", self.status.own_pid, *counts
            )
        closing = self._links.closing
        # A call that loses its return probe would stay in flight for ever, unless a new window begins afterwards.
        self._restart_due |= any(not probe.watch_only for probe in closing)
        complete = closing.isdisjoint(wanted)
        restart = self._restart_due and all(probe.watch_only for probe in closing)
        now_ns = time.monotonic_ns()
        self._account(now_ns)
        self._clock_ns = now_ns
        if tracing and complete and self._links.attached and (restart or not self.state.window):
            self._restart_due &= not restart
            self.state.window = 0
            self.state.in_flight = self.state.last_return_ns = self.state.events_whole = self.state.capturing = 0
            self.state.window = next(_windows)
        if watching and complete and not self.state.watch_window:
            self.state.watch_window = next(_windows)
        if complete and not (tracing and self._restart_due and closing):
            self._settled = tracing, watching

    def _probe(self, place: Place, *, watch_only: bool) -> Probe:
        library, site = place
        entry_only = self.entry_only
        flags = layout.COOKIE_PER_THREAD * site.symbol.endswith(PER_THREAD_SUFFIXES)
        flags |= layout.COOKIE_WATCH_ONLY * watch_only | layout.COOKIE_ENTRY_ONLY * entry_only
        cost_ns = self._loaded.cost.emulated_ns if site.emulated else self._loaded.cost.stepped_ns
        return Probe(
            library, site, layout.cookie(site.function, self.slot, max(1, cost_ns), flags), watch_only, entry_only
        )
