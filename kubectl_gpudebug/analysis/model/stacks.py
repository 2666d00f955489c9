"""The Python lines that samples of a stack point to."""

import msgspec

from kubectl_gpudebug.records.stacks import Frame

Stack = tuple[Frame, ...]


class Site(msgspec.Struct, frozen=True, kw_only=True):
    frame: Frame  # the innermost in the user's own code, if there is one
    stack: tuple[Frame, ...]  # innermost first
    share_pct: float  # of the samples of its kind
    samples: int = 0

    @property
    def place(self) -> str:
        return f"{self.frame.file.rpartition('/')[2]}:{self.frame.line} ({self.frame.function})"


class Sites(msgspec.Struct, frozen=True, kw_only=True):
    """Where a process's launching thread, or else its main thread, was. Most frequent first."""

    samples: int = 0
    stalls: tuple[Site, ...] = ()
    syncs: tuple[Site, ...] = ()
    lately: tuple[Site, ...] = ()  # over the last few seconds, whatever it was doing
    unchanged_s: float = 0.0  # for how long every sample has shown the same stack
