"""Tells the kind of memory at a copy's address. Reading a process's mappings can block, so another thread does it."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial

from kubectl_gpudebug.agent.address_space import AddressSpace, MemoryKind
from kubectl_gpudebug.agent.probes.workers import Workers

_WAIT_S = 0.4


class MapsReader:
    """One for each target, so that it waits once however many processes are stuck."""

    def __init__(self) -> None:
        self._thread = Workers("maps", lambda: 1)
        self._reading: Future[AddressSpace] | None = None

    def read(self, pid: int) -> AddressSpace | None:
        if self._reading is None or self._reading.done():
            self._reading = self._thread.submit(partial(AddressSpace, pid))
            with contextlib.suppress(TimeoutError):
                return self._reading.result(_WAIT_S)
        return None


class MemoryKinds:
    def __init__(self, pid: int, maps_reader: MapsReader) -> None:
        self._pid, self._maps_reader = pid, maps_reader
        self._space: AddressSpace | None = None

    def reader(self) -> Callable[[int], MemoryKind]:
        """It takes one snapshot at most. The last one stands in for a process that is stuck or has exited."""
        snapshot = cache(self._snapshot)
        return cache(lambda page: space.memory_kind(page) if (space := snapshot()) else "unknown")

    def _snapshot(self) -> AddressSpace | None:
        self._space = self._maps_reader.read(self._pid) or self._space
        return self._space
