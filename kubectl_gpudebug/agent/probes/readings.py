"""Reads the cumulative BPF maps, and gives what has changed since the last reading."""

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from kubectl_gpudebug.agent.discovery import own_tids
from kubectl_gpudebug.agent.probes import layout
from kubectl_gpudebug.agent.probes.slots import MapPart

_CROWDED = layout.MAX_TALLIES // 2
_CROWDED_THREADS = 64
_NOTHING = bytes(layout.TALLY.size)


class Change(NamedTuple):
    api: int
    kind: int
    flags: int
    detail: int
    a: int
    b: int
    calls: int
    ns: int
    size_bytes: int
    new: bool


class TallyReader:
    def __init__(self, tallies: MapPart, *, evict: bool) -> None:
        """With `evict`, idle entries make room when the map gets crowded."""
        self._map = tallies
        self._evict = evict
        self._last: dict[bytes, bytes] = {}

    def changes(self) -> dict[int, list[Change]]:
        """By slot."""
        now = dict(self._map.items())
        if self._evict and self._map.whole_count > _CROWDED:
            idle = [key for key, value in now.items() if self._last.get(key) == value]
            # Taking an entry gives its final value, so that a call since the reading above still counts.
            now.update((key, self._map.take(key) or now[key]) for key in idle)
        else:
            idle = []
        by_slot = defaultdict(list)
        for key, value in now.items() - self._last.items():
            slot, *fields = layout.TALLY_KEY.unpack(key)
            calls, ns, size_bytes = layout.TALLY.unpack(value)
            calls_before, ns_before, bytes_before = layout.TALLY.unpack(self._last.get(key, _NOTHING))
            differences = calls - calls_before, (ns - ns_before) % 2**64, (size_bytes - bytes_before) % 2**64
            by_slot[slot].append(Change._make((*fields, *differences, key not in self._last)))
        for key in idle:
            del now[key]
        self._last = now
        return by_slot

    def forget(self, slots: Container[int]) -> None:
        for key in [key for key in self._last if layout.TALLY_KEY.unpack(key)[0] in slots]:
            self._map.take(key)
            del self._last[key]


class ThreadChange(NamedTuple):
    state: layout.ThreadState
    calls: int
    skipped_returns: int
    cost_ns: int
    spent_ns: tuple[int, ...]


class ThreadReader:
    def __init__(self, threads: MapPart) -> None:
        self._map = threads
        self._last: dict[bytes, layout.ThreadState] = {}

    def changes(self) -> dict[int, list[ThreadChange]]:
        """By slot, for every thread that has made a call."""
        now = {key: layout.ThreadState.from_buffer_copy(value) for key, value in self._map.items()}
        by_slot = defaultdict(list)
        for key, state in now.items():
            before = self._last.get(key) or layout.ThreadState()
            spent_ns = tuple(after - earlier for after, earlier in zip(state.spent_ns, before.spent_ns, strict=True))
            calls, skipped = state.calls - before.calls, state.skipped_returns - before.skipped_returns
            change = ThreadChange(state, calls, skipped, state.cost_ns - before.cost_ns, spent_ns)
            by_slot[layout.THREAD_KEY.unpack(key)[0]].append(change)
        self._last = now
        return by_slot

    def forget_ended(self, pids: dict[int, int]) -> None:
        """Drops the threads of slots that are not in `pids`, and ended threads once a process has had many."""
        by_slot = defaultdict(list)
        for key in self._last:
            by_slot[layout.THREAD_KEY.unpack(key)[0]].append(key)
        for slot, keys in by_slot.items():
            if slot not in pids or len(keys) > _CROWDED_THREADS:
                alive = own_tids(pids[slot]) if slot in pids else {}
                for key in (key for key in keys if self._last[key].tid not in alive):
                    self._map.take(key)
                    del self._last[key]
