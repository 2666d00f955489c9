"""Python stacks of the traced processes."""

from collections.abc import Callable, Mapping

from kubectl_gpudebug.agent.discovery import ProcessStatus
from kubectl_gpudebug.records.base import Record


class StackWatcher:
    def __init__(self, emit: Callable[[Record], None]) -> None: ...

    def watch(self, processes: Mapping[int, ProcessStatus]) -> None:
        """The traced processes, by their ids. Called four times a second."""

    def close(self) -> None:
        """Sends what is left."""
