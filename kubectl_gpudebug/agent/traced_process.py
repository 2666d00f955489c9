"""One process under trace: which of its probes are attached, and when they count."""

import itertools
import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from kubectl_gpudebug.agent import totals
from kubectl_gpudebug.agent.memory_kinds import MapsReader, MemoryKinds
from kubectl_gpudebug.agent.overhead.coverage import Coverage
from kubectl_gpudebug.agent.overhead.limit import OverheadLimit
from kubectl_gpudebug.agent.overhead.runtime_sampling import RuntimeSampling
from kubectl_gpudebug.agent.probe_loader import LoadedProbes
from kubectl_gpudebug.agent.probes import layout
from kubectl_gpudebug.agent.probes.links import Links, Part, Probe
from kubectl_gpudebug.agent.probes.plan import Place, Plan, plan
from kubectl_gpudebug.agent.probes.program import Entry
from kubectl_gpudebug.agent.probes.readings import Change, ThreadChange
from kubectl_gpudebug.agent.survey.surveyor import CudaProcess
from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS, PER_THREAD_SUFFIXES
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.totals import ProcessTotals

_BYPASSES_TO_BELIEVE = 5
_IDLE_PROBES_SHARE = 0.2  # of the limit: in a pause, the probes on other calls than launches stay while they cost less
_windows = itertools.count(1)

_log = logging.getLogger(__name__)


class TracedProcess:
    def __init__(
        self,
        loaded: LoadedProbes,
        slot: int,
        process_id: int,
        found: CudaProcess,
        since_ns: int | None,
        maps_reader: MapsReader,
    ) -> None:
        """Its time counts from `since_ns`, or else from when its probes are live. Raises OSError if it has gone."""
        self.slot, self.id, self.found = slot, process_id, found
        self.state = loaded.program.claim(slot, found.status, process_id)
        self.state.return_cost_ns = loaded.cost.return_ns
        self.limit = OverheadLimit(loaded.request.max_overhead_pct, time.monotonic())
        self.coverage = Coverage(found.status.pid, since_ns)
        self.plan = Plan()
        self.entry_only = self.paused_ever = False
        self.bypassing: set[Api] = set()
        self.failure: OSError | None = None
        self.seen_flags = 0
        self.seen_operations: set[str] = set()
        self._loaded = loaded
        self._links = Links(loaded.program, loaded.linker, found.status.pid)
        self._lock = threading.RLock()  # the attaching thread opens windows
        self._runtime_sampling = RuntimeSampling()
        self._probes: list[Probe] = []
        self._inputs: object = None  # of the plan
        self._settled: tuple[bool, ...] | None = None  # what the links were last brought in line with
        self._restart_due = self._stopped = False
        self._keep_others = True
        self._others_since = time.monotonic_ns(), 0
        self._bypasses: Counter[Api] = Counter()
        self._calls: Counter[Api] = Counter()
        self._busiest_share, self._waits = 1.0, False
        self._cost_ns = self._skipped = self._sequence = self._gap_count = self._gap_ns = self._dropped = 0
        self._launch_ns = totals.LaunchDuration()
        self._memory_kinds = MemoryKinds(found.status.pid, maps_reader)

    def follow(self, found: CudaProcess, max_sites: int | None, *, entry_only: bool) -> None:
        """`max_sites` limits the functions that are probed."""
        before, self.found = self.found, found
        inputs = max_sites, found.libraries, frozenset(self.bypassing), entry_only
        if inputs == self._inputs:
            return
        with self._lock:
            self._inputs, self._settled, self.entry_only = inputs, None, entry_only
            self.plan = plan(found.libraries, self._loaded.request.layer, self.bypassing, max_sites)
            if any(library not in before.libraries for library, _ in self.plan.counted):
                self.coverage.missed_since(found.since_ns, time.monotonic_ns())
            # Returns first, so that every call seen to begin is seen to end.
            entries: tuple[Entry, ...] = ("on_entry_alone",) if entry_only else ("on_return", "on_entry")
            # Pairing needs to know that the runtime call has not returned yet.
            places = ((self.plan.counted, False), (() if entry_only else self.plan.watch_only, True))
            self._probes = [
                self._probe(place, entry, watch_only=watch_only)
                for each, watch_only in places
                for entry in entries
                for place in each
            ]

    @property
    def attaching(self) -> bool:
        with self._lock:
            return bool(self._links.attaching)

    def steer(self, *, names_wanted: bool, agent_share: float) -> None:
        """Call it many times a second: it accounts for the cost so far, and opens or closes a window."""
        with self._lock:
            now_ns, state, limit = time.monotonic_ns(), self.state, self.limit
            cost_ns, skipped = state.cost_ns - self._cost_ns, state.skipped_returns - self._skipped
            self._cost_ns += cost_ns
            self._skipped += skipped
            was_tracing, scale = limit.tracing, self._busiest_share / 1e9
            saved_s = skipped * state.return_cost_ns * scale
            limit.spend(cost_ns * scale, now_ns / 1e9, saved_s, agent_share, timed=not state.skip_returns)
            self._tick(now_ns, cost_ns)
            limit.needs_whole_burst = self.coverage.needs_whole_burst
            if was_tracing != limit.tracing:
                change, limit_pct = "paused" if was_tracing else "resumed", self._loaded.request.max_overhead_pct
                _log.debug("process %d: tracing %s (overhead limit %g%%)", self.found.status.own_pid, change, limit_pct)
                self.paused_ever = True
            self._weigh_others(now_ns, resumed=limit.tracing and not was_tracing)
            self._runtime_sampling.advance(now_ns / 1e9, calls_seen=cost_ns > 0, names_wanted=names_wanted)
            self._settle()

    def stop_counting(self) -> None:
        with self._lock:
            self._tick(time.monotonic_ns(), self.state.cost_ns - self._cost_ns)
            self.coverage.stop()
            self.state.window = self.state.watch_window = 0
            self._stopped = True

    def probes_with_call_counts(self) -> Iterator[tuple[int, Probe]]:
        probes = self._links.attaching | self._links.attached
        return ((self._calls[probe.site.function.api], probe) for probe in probes)

    def detach(self, probe: Probe) -> None:
        self._links.detach(probe)

    def collect(self, changes: Sequence[Change], threads: Sequence[ThreadChange], now_ns: int) -> ProcessTotals:
        changes = totals.with_skipped_returns(changes)
        self._learn(changes, threads, now_ns)
        with self._lock:
            traced_ns, present_ns, unseen = self.coverage.take(now_ns)
        result = ProcessTotals(
            self.id,
            traced_ns,
            present_ns,
            calls=totals.call_totals(changes),
            errors=totals.error_totals(changes),
            kernels=totals.kernel_totals(changes),
            copies=totals.copy_totals(changes, self._memory_kinds.reader()),
            threads=totals.thread_totals(threads, self.state.window, now_ns, self._launch_ns.update(changes)),
            gap_count=(gap_count := self.state.gap_count) - self._gap_count,
            gap_ns=(gap_ns := self.state.gap_ns) - self._gap_ns,
            unseen=unseen,
        )
        self._gap_count, self._gap_ns = gap_count, gap_ns
        return result

    def take_dropped_events(self) -> int:
        before, self._dropped = self._dropped, self.state.dropped_events
        return int(self._dropped - before)

    def _tick(self, now_ns: int, cost_ns: int) -> None:
        calls = (self.state.sequence - self._sequence) % 2**32
        self._sequence += calls
        self.coverage.tick(now_ns, calls, cost_ns, burst_began=self.limit.burst_began, waits=self._waits)

    def _learn(self, changes: Sequence[Change], threads: Sequence[ThreadChange], now_ns: int) -> None:
        if costs_ns := [thread.cost_ns for thread in threads if thread.cost_ns]:
            self._busiest_share = max(costs_ns) / sum(costs_ns)
            self._waits = 2 * sum(sum(thread.spent_ns[1:3]) for thread in threads) > sum(costs_ns)  # copies and syncs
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

    def _weigh_others(self, now_ns: int, *, resumed: bool) -> None:
        """Each probe that is attached or detached holds up the node's forks, and a few on launches cost the most."""
        cost_ns = self.state.cost_ns - self.state.launch_cost_ns
        since_ns, before_ns = self._others_since
        if resumed or (self.limit.tracing and now_ns - since_ns > 2e9):
            self._others_since, self._keep_others = (now_ns, cost_ns), True
        elif not self.limit.tracing:
            allowed_ns = _IDLE_PROBES_SHARE * self.limit.share * max(1e9, now_ns - since_ns)
            self._keep_others &= cost_ns - before_ns < allowed_ns

    def _settle(self) -> None:
        """Moves the links towards what is wanted, and counts once they are all there."""
        with self._lock:
            state, tracing = self.state, self.limit.tracing
            watching, timing = tracing and self._runtime_sampling.watching, self.limit.timing
            goal = tracing, watching, timing, self._keep_others
            if self._stopped or goal == self._settled:
                return
            if not tracing:
                state.window = 0
                self.coverage.pause()
            if not watching:
                state.watch_window = 0
            if not timing:
                state.skip_returns = 1
            # A timed launch counts when it returns, so its return probe stays until then.
            draining = not timing and state.window != 0 and state.launches_in_flight > 0
            parts: dict[Part, bool] = {"launches": tracing, "others": self._keep_others, "watch": watching}
            optional = {each for each in self._probes if each.part == "launches" and each.entry == "on_return"}
            wanted = [
                each for each in self._probes if parts[each.part] and (timing or draining or each not in optional)
            ]
            before = self._links.attached
            if self._links.want(wanted):
                self._loaded.linker.attacher.submit(self._settle)
            self.failure = self._links.failure or self.failure
            # In this order, so that a link that goes live meanwhile is not missed by both.
            attaching, attached, closing = self._links.attaching, self._links.attached, self._links.closing
            missing = attaching | closing.intersection(wanted)
            # A call that loses its return probe would stay in flight for ever, unless a new window begins afterwards.
            lost = {each for each in closing if each.part != "watch"} - (optional if not timing else set())
            self._restart_due |= bool(lost & before)
            if timing and optional <= attached:
                state.skip_returns = 0
            counted = {each for each in wanted if each.part != "watch"} - optional
            if tracing and missing.isdisjoint(counted) and not attached.isdisjoint(counted):
                state.skip_returns |= not optional <= attached
                self._count(restart=self._restart_due and not lost)
            if watching and not missing and not state.watch_window:
                state.watch_window = next(_windows)
            if not (missing or draining or (tracing and self._restart_due and lost)):
                self._settled = goal
                _log.debug("process %d: probes attached: %d", self.found.status.own_pid, len(attached))

    def _count(self, *, restart: bool) -> None:
        state = self.state
        if restart or not state.window:
            self._restart_due &= not restart
            state.window = 0
            state.in_flight = state.launches_in_flight = state.last_return_ns = state.events_whole = state.capturing = 0
            state.window = next(_windows)
        self.coverage.resume(time.monotonic_ns())

    def _probe(self, place: Place, entry: Entry, *, watch_only: bool) -> Probe:
        library, site = place
        launch = site.function.operation == "launch" and library.layer == self.plan.layer
        flags = layout.COOKIE_PER_THREAD * site.symbol.endswith(PER_THREAD_SUFFIXES) | layout.COOKIE_LAUNCH * launch
        flags |= layout.COOKIE_WATCH_ONLY * watch_only | layout.COOKIE_ENTRY_ONLY * self.entry_only
        cost_ns = self._loaded.cost.emulated_ns if site.emulated else self._loaded.cost.stepped_ns
        cookie = layout.cookie(site.function, self.slot, max(1, cost_ns), flags)
        return Probe(library, site, cookie, entry, "watch" if watch_only else "launches" if launch else "others")
