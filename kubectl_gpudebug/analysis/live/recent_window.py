"""A fold of the recent past. A fold cannot forget, so a younger one takes over from time to time."""

from msgspec.structs import replace

from kubectl_gpudebug.analysis.summarize import Fold
from kubectl_gpudebug.records.base import Fact, Record
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import Process, ProcessExit

SHORTEST_NS = 20_000_000_000
LONGEST_NS = 60_000_000_000
_MAX_CONTEXT = 50_000


class RecentFold:
    def __init__(self, whole: Fold | None, shortest_ns: int = SHORTEST_NS, longest_ns: int = LONGEST_NS) -> None:
        """The caller adds each record to `whole` first, if there is one. It is the window until it is too long."""
        self.fold = whole or Fold()
        self._whole = whole
        self._shortest_ns, self._longest_ns = shortest_ns, longest_ns
        self._next: Fold | None = None
        # What is said only once, by process (or None) and by what it is about.
        self._context: dict[tuple[int | None, type[Record], object], Record] = {}

    def add(self, record: Record) -> None:
        self._remember(record)
        if self.fold is not self._whole:
            self.fold.add(record)
        if self._next:
            self._next.add(record)
        if not isinstance(record, Interval):
            return
        if self._next and self._next.duration_ns >= self._shortest_ns:
            self.fold, self._next, self._whole = self._next, None, None
        if not self._next and self.fold.duration_ns >= self._longest_ns - self._shortest_ns:
            self._forget_strays(record)
            self._next = self._begin(record.end_ns)

    def _begin(self, at_ns: int) -> Fold:
        fold, start = Fold(), self.fold.start
        for record in self._context.values():
            fold.add(record)
        if start:
            fold.add(replace(start, at_ns=at_ns, unix_ns=start.unix_ns + at_ns - start.at_ns))
        return fold

    def _forget_strays(self, interval: Interval) -> None:
        """A kernel's name or an origin may come after its process has exited."""
        live = {None, *(totals.process for totals in interval.processes)}
        live.update(process for process, kind, _ in self._context if kind is Process)
        self._context = {key: kept for key, kept in self._context.items() if key[0] in live}

    def _remember(self, record: Record) -> None:
        if isinstance(record, ProcessExit):
            self._context = {key: kept for key, kept in self._context.items() if key[0] != record.process}
        elif isinstance(record, Fact):
            process, about = record.key()
            key = (process, type(record), about)
            if len(self._context) < _MAX_CONTEXT or key in self._context:
                self._context[key] = record
