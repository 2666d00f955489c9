"""Where a process and its threads spent the traced time, from the exact totals."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from kubectl_gpudebug.analysis.catalog.link_speeds import slowest_copy_ns, usual_copy_ns
from kubectl_gpudebug.analysis.model.host import Activity
from kubectl_gpudebug.analysis.model.time_split import ThreadTime
from kubectl_gpudebug.records.apis import Api, api_at
from kubectl_gpudebug.records.totals import Direction, ProcessTotals

MAX_THREADS = 256
LISTED_THREADS = 16
_WHOLE_SHARE = 0.9
SHORTEST_SILENCE_NS = 400_000_000  # the last interval may be too short to hold a call
_LONE_SILENCE_SHARE = 2 / 3
_SILENCE_EDGES_NS = 500_000_000  # on average, it also fills half of the interval on either side
_KINDS = ("launch", "copy", "sync", "memory")
_KIND_OF = {"copy": "copy", "sync": "sync", "alloc": "memory", "free": "memory"}


class Shares(msgspec.Struct, frozen=True, kw_only=True):
    """Of a process's traced time, from 0 to 1."""

    silent: float  # whole intervals without a call
    still_silent: float  # those of them that no call has followed
    gaps: float  # the rest of the gaps
    waits: float  # the thread that spent longest in syncs and copies
    copies: float  # what the copies would take at the usual speeds
    slowest_copies: float
    calls_per_ns: float
    windowed: bool  # the tracing paused, and the gaps that its pauses cut were not counted


class CallTime:
    def __init__(self) -> None:
        self.traced_ns = self.present_ns = self.calls = self.gap_count = 0
        self.timed = False
        self.rate_factor = 1.0  # corrects a rate of calls for traced time being no fair sample
        self._gap_ns = self._silent_ns = self._open_silence_ns = 0
        self._longest_silence_ns = 0
        self.copied_bytes: Counter[Direction] = Counter()
        self._copy_ns = self._slowest_copy_ns = 0.0
        self._threads: dict[int, Counter[str]] = {}
        self._in_flight: dict[int, Counter[str]] = {}

    def add(self, totals: ProcessTotals, apis: Sequence[Api]) -> None:
        traced_ns, gap_ns = max(0, totals.traced_ns), max(0, totals.gap_ns)
        self.traced_ns += traced_ns
        self.present_ns += max(traced_ns, totals.present_ns)
        self.calls += sum(max(0, call.count) for call in totals.calls)
        self.timed |= any(call.histogram for call in totals.calls)
        for copy in totals.copies:
            self.copied_bytes[copy.direction] += max(0, copy.size_bytes)
        self.gap_count += max(0, totals.gap_count)
        self._copy_ns += sum(map(usual_copy_ns, totals.copies))
        self._slowest_copy_ns += sum(map(slowest_copy_ns, totals.copies))
        self._in_flight = {}
        for thread in totals.threads:
            if thread.tid in self._threads or len(self._threads) < MAX_THREADS:
                spent = (thread.calls, thread.launch_ns, thread.copy_ns, thread.sync_ns, thread.memory_ns)
                counts = {kind: max(0, amount) for kind, amount in zip(("calls", *_KINDS), spent, strict=True)}
                self._threads.setdefault(thread.tid, Counter()).update(counts)
            if thread.waiting_in is not None:
                kind = _KIND_OF.get(api_at(apis, thread.waiting_in).operation, "launch")
                self._in_flight[thread.tid] = Counter({kind: max(0, thread.waiting_ns)})
        if totals.calls or self._in_flight:
            # The probes count a gap when it ends, and not at all if it began before they did.
            self._gap_ns += gap_ns - self._open_silence_ns if gap_ns >= self._open_silence_ns else gap_ns
            self._open_silence_ns = 0
        else:
            self._silent_ns += traced_ns
            self._open_silence_ns += traced_ns
            self._longest_silence_ns = max(self._longest_silence_ns, self._open_silence_ns)

    def per_s(self, count: float) -> float:
        return round(count * 1e9 / self.traced_ns, 2)

    def calls_per_s(self, count: float) -> float:
        return self.per_s(count * self.rate_factor)

    def shares(self) -> Shares:
        silent = self._silent_ns / self.traced_ns
        gaps = min(1 - silent, self._gap_ns / self.traced_ns)
        waits_ns = max((spent["sync"] + spent["copy"] for spent in self._spent().values()), default=0)
        waits = min(1 - silent - gaps, waits_ns / self.traced_ns)
        copies, slowest = (min(1.0, copy_ns / self.traced_ns) for copy_ns in (self._copy_ns, self._slowest_copy_ns))
        return Shares(
            silent=silent,
            still_silent=self._open_silence_ns / self.traced_ns,
            gaps=gaps,
            waits=waits,
            copies=copies,
            slowest_copies=slowest,
            calls_per_ns=self.calls / self.traced_ns,
            windowed=self.traced_ns < self.present_ns * _WHOLE_SHARE,
        )

    def pause_pct(self) -> float:
        """One silence that outweighs all others, as a checkpoint or a late start does."""
        if self._longest_silence_ns <= max(SHORTEST_SILENCE_NS, self._silent_ns * _LONE_SILENCE_SHARE):
            return 0.0
        return round(100 * min(1.0, (self._longest_silence_ns + _SILENCE_EDGES_NS) / self.traced_ns), 1)

    def threads(self) -> tuple[ThreadTime, ...]:
        """Those that make most calls first."""
        busiest = sorted(self._spent().items(), key=lambda item: (-item[1]["calls"], item[0]))
        return tuple(self._thread(tid, spent) for tid, spent in busiest[:LISTED_THREADS])

    def _spent(self) -> dict[int, Counter[str]]:
        return {tid: spent + self._in_flight.get(tid, Counter()) for tid, spent in self._threads.items()}

    def _thread(self, tid: int, spent: Counter[str]) -> ThreadTime:
        whole_ns = max(self.traced_ns, sum(spent[kind] for kind in _KINDS))
        permille = [spent[kind] * 1000 // whole_ns for kind in _KINDS]
        launch, copy, sync, memory = (part / 10 for part in permille)
        return ThreadTime(
            tid=tid,
            calls_per_s=self.calls_per_s(spent["calls"]),
            launch_pct=launch,
            copy_pct=copy,
            sync_pct=sync,
            memory_pct=memory,
            outside_pct=(1000 - sum(permille)) / 10,
        )


def activity_after(before: Activity, totals: ProcessTotals, apis: Sequence[Api]) -> Activity:
    waits = [(thread.waiting_ns, thread.waiting_in) for thread in totals.threads if thread.waiting_in is not None]
    waiting_ns, api = max(waits, default=(0, None))
    resumed = before.called and totals.calls
    return Activity(
        quiet_s=0.0 if totals.calls else before.quiet_s + max(0, totals.traced_ns) / 1e9,
        waiting_in=None if api is None else api_at(apis, api).name,
        waiting_s=None if api is None else waiting_ns / 1e9,
        longest_pause_s=max(before.longest_pause_s, before.quiet_s if resumed else 0.0),
        called=before.called or bool(totals.calls),
    )
