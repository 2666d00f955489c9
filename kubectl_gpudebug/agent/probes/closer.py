"""Closing a link sleeps through RCU grace periods. Side by side, the links share some of them."""

import contextlib
import os
import threading
from collections import deque

from kubectl_gpudebug.agent.probes.perf_budget import PERF_BUDGET

_MOST_THREADS = 2 * PERF_BUDGET


class Closer:
    """Unlike a thread pool's, its threads end when their work does."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[int, threading.Event]] = deque()
        self._threads = 0
        self._changed = threading.Condition()

    def close(self, fd: int) -> threading.Event:
        """Does not wait. The event is set once the descriptor is closed."""
        closed = threading.Event()
        with self._changed:
            self._waiting.append((fd, closed))
            if self._threads < _MOST_THREADS:
                threading.Thread(target=self._work, name="detach", daemon=True).start()
                self._threads += 1
        return closed

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._threads)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    self._threads -= 1
                    self._changed.notify_all()
                    return
                fd, closed = self._waiting.popleft()
            with contextlib.suppress(OSError):
                os.close(fd)
            closed.set()
