"""Shares one loaded program among tracers. Each has slots of its own, and reads only those."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable

from kubectl_gpudebug.agent.probes import calibration, layout, perf_budget
from kubectl_gpudebug.agent.probes.program import Program
from kubectl_gpudebug.agent.probes.syscalls import Map

_FRESH_NS = 50_000_000
_MOST_LOOKUPS = layout.LOOKUP_RING_BYTES // layout.LOOKUP.size


class SharedMap:
    """Tracers that read at about the same time are served by one pass over the map."""

    def __init__(self, source: Map) -> None:
        self.source = source
        self.entry_count = 0
        self._lock = threading.Lock()
        self._by_slot: dict[int, list[tuple[bytes, bytes]]] = {}
        self._read_at_ns = 0

    def entries(self, slots: Iterable[int], after_ns: int) -> list[tuple[bytes, bytes]]:
        with self._lock:
            now_ns = time.monotonic_ns()
            if self._read_at_ns <= max(after_ns, now_ns - _FRESH_NS):
                by_slot = defaultdict(list)
                for entry in self.source.items():
                    by_slot[entry[0][0] | entry[0][1] << 8].append(entry)  # every key begins with its slot
                self._by_slot, self._read_at_ns = by_slot, now_ns
                self.entry_count = sum(map(len, by_slot.values()))
            return [entry for slot in slots for entry in self._by_slot.get(slot, ())]


class MapPart:
    """One tracer's part of a map. A reading is never older than its last use, or than `expire`."""

    def __init__(self, shared: SharedMap, slots: Collection[int]) -> None:
        self._shared, self._slots = shared, slots
        self.expire()

    @property
    def whole_count(self) -> int:
        """Of all tracers' entries."""
        return self._shared.entry_count

    def expire(self) -> None:
        self._used_at_ns = time.monotonic_ns()

    def items(self) -> list[tuple[bytes, bytes]]:
        entries = self._shared.entries(self._slots, self._used_at_ns)
        self.expire()
        return entries

    def take(self, key: bytes) -> bytes | None:
        value = self._shared.source.take(key)
        self.expire()
        return value


class Slots:
    """Safe to use from several threads."""

    def __init__(self, program: Program) -> None:
        self.totals, self.details, self.threads = map(SharedMap, (program.totals, program.details, program.threads))
        self._program = program
        self._lock = threading.Lock()
        # Round robin, so that a slot is not reused while its last owner's probes are being detached.
        self._free = deque(slot for slot in range(layout.MAX_PROCESSES) if slot != calibration.SLOT)
        self._in_budget: list[int] = []
        self._lookups: dict[int, deque[bytes]] = {}

    def take(self) -> int | None:
        with self._lock:
            if not self._free:
                return None
            slot = self._free.popleft()
            self._lookups[slot] = deque(maxlen=_MOST_LOOKUPS)
            self._in_budget.append(slot)
            return slot

    def give_back(self, slot: int) -> None:
        self.leave_budget(slot)
        with self._lock:
            del self._lookups[slot]
            self._free.append(slot)

    def leave_budget(self, slot: int) -> None:
        with self._lock:
            self._in_budget = [each for each in self._in_budget if each != slot]

    def perf_shares(self) -> dict[int, int]:
        """By slot. The kernel detaches perf events one at a time for the whole node, so there is one budget."""
        with self._lock:
            return dict(zip(self._in_budget, perf_budget.perf_shares(len(self._in_budget)), strict=True))

    def drain_lookups(self, slots: Iterable[int]) -> bytes:
        with self._lock:
            packed, size = self._program.lookups.drain(), layout.LOOKUP.size
            for row in (packed[at : at + size] for at in range(0, len(packed), size)):
                if (waiting := self._lookups.get(int.from_bytes(row[:8], "little"))) is not None:
                    waiting.append(row)
            rows: list[bytes] = []
            for slot in slots:
                rows += self._lookups[slot]
                self._lookups[slot].clear()
            return b"".join(rows)
