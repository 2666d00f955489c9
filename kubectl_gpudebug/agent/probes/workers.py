"""Threads for the kernel calls that sleep: attaching, detaching, and reading a process's mappings."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class Workers:
    """Unlike a thread pool's, its threads end when their work does. Tasks begin in the order given."""

    def __init__(self, name: str, most_threads: Callable[[], int]) -> None:
        """`most_threads` is asked whenever work begins after a rest."""
        self._name, self._ask_most_threads = name, most_threads
        self._waiting: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._threads = self._most_threads = 0
        self._changed = threading.Condition()

    def submit(self, task: Callable[[], _Result]) -> Future[_Result]:
        """Does not wait, unless not even one thread can be started."""
        result: Future[_Result] = Future()
        with self._changed:
            self._waiting.append((task, result))
            if not self._threads:
                self._most_threads = max(1, self._ask_most_threads())
            if self._threads >= self._most_threads:
                return result
            self._threads += 1
        try:
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        except RuntimeError:  # the pod's limit on processes
            with self._changed:
                if self._threads > 1:
                    self._threads = self._most_threads = self._threads - 1
                    return result
            self._work()
        return result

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
                task, result = self._waiting.popleft()
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(task())
                except Exception as error:
                    result.set_exception(error)
