"""Where one container's records go."""

import logging
import threading
from typing import Protocol

from kubectl_gpudebug.records.base import Record

_log = logging.getLogger(__name__)


class Sink(Protocol):
    def add(self, record: Record) -> None: ...

    def close(self) -> None: ...


class SafeSink:
    """Lets several threads feed one sink. A sink that fails is closed, and the fault goes no further."""

    def __init__(self, sink: Sink) -> None:
        self._sink: Sink | None = sink
        self._lock = threading.RLock()

    @property
    def closed(self) -> bool:
        return self._sink is None

    def emit(self, record: Record) -> None:
        with self._lock:
            try:
                if self._sink is not None:
                    self._sink.add(record)
            except Exception:
                _log.exception("a container's figures could not be kept")
                self.close()

    def close(self) -> None:
        with self._lock:
            sink, self._sink = self._sink, None
            try:
                if sink is not None:
                    sink.close()
            except Exception:
                _log.exception("a container's figures could not be removed")
