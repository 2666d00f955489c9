"""Where records come from, as the views see it."""

from collections.abc import Iterator
from typing import Protocol

from kubectl_gpudebug.records.base import Record


class RecordSource(Protocol):
    def __iter__(self) -> Iterator[Record]:
        """Block for each record. `Target` is the first and `TraceEnd` the last."""

    def stop(self) -> None:
        """Ask for an orderly end; iteration goes on until `TraceEnd`. Safe in any thread and in a signal handler."""
