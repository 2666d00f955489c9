"""A bounded sample of a trace's calls: a few unbroken runs, spread over the trace and decoded only on demand."""

from collections import defaultdict
from collections.abc import Sequence

from kubectl_gpudebug.analysis.breakdown.kernel_lengths import Families
from kubectl_gpudebug.analysis.breakdown.submissions import Stretch, read_stretch
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.events import EVENT, Event, EventBatch, EventFlag

RUN_EVENTS = 8192  # several steps of most jobs
MAX_RUNS = 8
_MAX_CALLERS = 4
_PROCESS, _FLAGS = Event._fields.index("process"), Event._fields.index("flags")


class Run:
    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        self._families: Families | None = None
        self._stretches: dict[int, list[Stretch]] = {}

    def stretches(self, process: int, apis: Sequence[Api], families: Families) -> list[Stretch]:
        """A kernel's name may come after its launches, which are then read again."""
        if families != self._families:
            self._families = families
            self._stretches = {
                id: [read_stretch(events, apis, id, families) for events in parts if len(events) > 1]
                for id, parts in self._unbroken().items()
            }
        return self._stretches.get(process, [])

    def _unbroken(self) -> dict[int, list[list[tuple[int, ...]]]]:
        parts: defaultdict[int, list[list[tuple[int, ...]]]] = defaultdict(lambda: [[]])
        after_pause = int(EventFlag.AFTER_PAUSE)
        for event in EVENT.iter_unpack(self._packed):
            own = parts[event[_PROCESS]]
            if event[_FLAGS] & after_pause:
                own.append([])
            own[-1].append(event)
        return parts


class EventSample:
    """Keeps every run at first, then every second, every fourth and so on."""

    def __init__(self) -> None:
        self.callers = 1  # processes share a run, so it is longer when there are more
        self._closed: list[Run] = []
        self._open = bytearray()
        self._open_bytes = 0
        self._number = 0
        self._stride = 1

    def add(self, batch: EventBatch) -> None:
        rest = memoryview(batch.packed)
        run_bytes = RUN_EVENTS * EVENT.size * min(max(1, self.callers), _MAX_CALLERS)
        while rest:
            room = max(0, run_bytes - self._open_bytes)
            taken, rest = rest[:room], rest[room:]
            if self._number % self._stride == 0:
                self._open += taken
            self._open_bytes += len(taken)
            if self._open_bytes >= run_bytes:
                self._close()

    def runs(self) -> tuple[Run, ...]:
        return (*self._closed, Run(bytes(self._open))) if self._open else tuple(self._closed)

    def _close(self) -> None:
        if self._open:
            self._closed.append(Run(bytes(self._open)))
        self._open, self._open_bytes = bytearray(), 0
        self._number += 1
        if len(self._closed) >= MAX_RUNS:
            self._closed = self._closed[::2]
            self._stride *= 2
