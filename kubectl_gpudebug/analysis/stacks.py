"""The Python lines behind stalls and syncs."""

import msgspec

from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.stacks import Frame, StackSamples
from kubectl_gpudebug.records.trace import TraceStart


class Site(msgspec.Struct, frozen=True, kw_only=True):
    frame: Frame  # the innermost in the user's own code, if there is one
    stack: tuple[Frame, ...]  # innermost first
    share_pct: float  # of the samples of its kind

    @property
    def place(self) -> str:
        return f"{self.frame.file.rpartition('/')[2]}:{self.frame.line} ({self.frame.function})"


class Sites(msgspec.Struct, frozen=True, kw_only=True):
    """Where a process's launching thread, or else its main thread, was. Most frequent first."""

    samples: int = 0
    stalls: tuple[Site, ...] = ()
    syncs: tuple[Site, ...] = ()
    lately: tuple[Site, ...] = ()  # over the last few seconds, whatever it was doing


class Stacks:
    def add(self, record: TraceStart | EventBatch | StackSamples) -> None: ...

    def of_process(self, process: int) -> Sites | None: ...
