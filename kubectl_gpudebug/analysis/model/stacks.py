"""The Python lines that samples of a stack point to, and the causes of stalls that they show."""

from typing import Literal

import msgspec

from kubectl_gpudebug.records.stacks import ANNOTATION, OPERATOR, Frame

Stack = tuple[Frame, ...]
StallKind = Literal[
    "loader", "gc", "gil", "lock", "blocking-call", "tokenizer", "host-work", "checkpoint", "evaluation", "compile"
]  # fmt: skip


def is_python(frame: Frame) -> bool:
    return frame.file not in (ANNOTATION, OPERATOR)


def place_of(frame: Frame) -> str:
    if not is_python(frame):
        return f'"{frame.function}"'
    name = "/".join(frame.file.split("/")[-2 if frame.file.endswith("/__init__.py") else -1 :])
    return f"{name}:{frame.line} ({frame.function})"


class Site(msgspec.Struct, frozen=True, kw_only=True):
    frame: Frame  # the innermost in the user's own code, if there is one
    stack: tuple[Frame, ...]  # innermost first
    share_pct: float  # of the samples of its kind
    samples: int = 0
    within: Frame | None = None  # the library call that most of these samples were in
    source: str | None = None  # the text of `frame`'s line

    @property
    def place(self) -> str:
        return place_of(self.frame) + (f", in {place_of(self.within)}" if self.within else "")

    @property
    def quoted(self) -> str:
        """The place, with the line's text."""
        source, within = self.source and f": `{self.source}`", self.within and f", in {place_of(self.within)}"
        return f"{place_of(self.frame)}{source or ''}{within or ''}"


class ThreadPlace(msgspec.Struct, frozen=True, kw_only=True):
    """Where a thread was when it was last read."""

    worker_pid: int | None  # None for a thread of the process itself
    tid: int | None
    name: str | None
    state: str | None
    holds_gil: bool
    site: Site
    unchanged_s: float
    _lock: int | None = None

    @property
    def lock(self) -> int | None:
        return self._lock


class Sites(msgspec.Struct, frozen=True, kw_only=True):
    """Where a process's launching thread, or else its main thread, was. Most frequent first."""

    samples: int = 0
    stalls: tuple[Site, ...] = ()
    syncs: tuple[Site, ...] = ()
    lately: tuple[Site, ...] = ()  # over the last few seconds, whatever it was doing
    unchanged_s: float = 0.0  # for how long every sample has shown the same stack
    allocations: tuple[Site, ...] = ()
    threads: tuple[ThreadPlace, ...] = ()  # all, with those of its workers, while it makes no calls


class Awaited(msgspec.Struct, frozen=True, kw_only=True):
    """What the launching thread waited for: another thread, or workers."""

    thread: str | None  # its name; None for workers
    state: str | None
    sites: tuple[Site, ...]
    samples: int
    workers: int | None = None
    starting: bool = False  # they were not yet ready for work


class StallCause(msgspec.Struct, frozen=True, kw_only=True):
    """The stalls of one process that have the same cause."""

    cause: StallKind | None
    share_pct: float  # of its stalled time
    samples: int
    typical_ns: int  # the length of such a stall
    recurs: bool
    state: str | None  # the launching thread's usual one
    sites: tuple[Site, ...]
    times: int = 0  # that it was seen to happen, at least
    awaited: Awaited | None = None
    read_bytes_per_s: float | None = None  # the container's, from disk, during these stalls
    written_bytes_per_s: float | None = None
    _stacks: tuple[tuple[Stack, int], ...] = ()  # each with its time in ns
    _idle_share: float = 1.0

    @property
    def idle_share(self) -> float:
        """Of the time in stalls of this length. The rest has other causes, or is hidden by queued work."""
        return self._idle_share

    @property
    def stacks(self) -> tuple[tuple[Stack, int], ...]:
        return self._stacks
