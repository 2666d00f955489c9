"""Names kernels in a thread of its own, since reading symbol tables can take longer than the tracer may wait."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from kubectl_gpudebug.agent.names.resolver import Resolver
from kubectl_gpudebug.agent.probes.layout import LOOKUP, TallyKind
from kubectl_gpudebug.agent.probes.readings import Change
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.trace import BlindSpot

_CLUES = (TallyKind.KERNEL, TallyKind.ALIAS, TallyKind.CALLER)
_MOST_QUEUED = 64
_LAST_NAMES_S = 2.0


class Namer:
    def __init__(self, emit: Callable[[Record], None]) -> None:
        self._emit = emit
        self._resolvers: dict[int, Resolver] = {}  # used only by the naming thread
        self._pairing_until_s: dict[int, float] = {}
        self._steps: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="names", daemon=True)
        self._thread.start()

    def wants_pairing(self, process: int) -> bool:
        return time.monotonic() < self._pairing_until_s.get(process, 0.0)

    def note_changes(self, process: int, pid: int, changes: Sequence[Change]) -> None:
        if clues := [change for change in changes if change.new and change.a and change.kind in _CLUES]:
            self._offer(lambda: self._take_clues(self._resolver(process, pid), sorted(clues, key=lambda c: c.kind)))

    def note_lookups(self, packed: bytes, owners: Mapping[int, tuple[int, int]]) -> None:
        """`owners` gives the process and PID of each slot."""
        rows = [
            (*owners[slot], h, text.partition(b"\0")[0])
            for slot, h, text in LOOKUP.iter_unpack(packed)
            if slot in owners
        ]
        self._offer(lambda: self._take_lookups(rows))

    def forget(self, process: int) -> None:
        self._steps.put(lambda: self._finish(process))

    def close(self) -> None:
        self._steps.put(None)
        self._thread.join(_LAST_NAMES_S)

    def _offer(self, step: Callable[[], object]) -> None:
        # A target can make handles faster than they can be named. Those kernels stay unnamed.
        if self._steps.qsize() < _MOST_QUEUED:
            self._steps.put(step)

    def _resolver(self, process: int, pid: int) -> Resolver:
        if process not in self._resolvers:
            self._resolvers[process] = Resolver(process, pid)
        return self._resolvers[process]

    @staticmethod
    def _take_clues(resolver: Resolver, clues: Sequence[Change]) -> None:
        takers = dict(zip(_CLUES, (resolver.launched, resolver.aliased, resolver.called_from), strict=True))
        for clue in clues:
            takers[TallyKind(clue.kind)](clue.a, clue.b)

    def _take_lookups(self, rows: Sequence[tuple[int, int, int, bytes]]) -> None:
        for process, pid, handle, symbol in rows:
            if symbol:
                self._resolver(process, pid).looked_up(handle, symbol.decode(errors="replace"))

    def _finish(self, process: int) -> None:
        if resolver := self._resolvers.pop(process, None):
            self._resolve(resolver)

    def _resolve(self, resolver: Resolver) -> None:
        try:
            for name in resolver.resolve() if resolver.has_work else ():
                self._emit(name)
        except Exception as error:  # a failure to name kernels must not end the trace
            self._emit(BlindSpot("names", f"Some kernels have no name, because naming them failed: {error!r}"))

    def _work(self) -> None:
        ending = False
        while True:
            idle = not any(resolver.has_work for resolver in self._resolvers.values())
            if idle and ending:
                return
            with contextlib.suppress(queue.Empty):
                while step := self._steps.get(block=idle):
                    step()
                    idle = False
                ending = True
            for resolver in self._resolvers.values():
                self._resolve(resolver)
            self._pairing_until_s = {key: resolver.wants_pairing_until_s for key, resolver in self._resolvers.items()}
