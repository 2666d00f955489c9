"""The Python lines that samples of a stack point to."""

import msgspec

from kubectl_gpudebug.records.stacks import ANNOTATION, OPERATOR, Frame

Stack = tuple[Frame, ...]


def is_python(frame: Frame) -> bool:
    return frame.file not in (ANNOTATION, OPERATOR)


def place_of(frame: Frame) -> str:
    return (
        f"{frame.file.rpartition('/')[2]}:{frame.line} ({frame.function})"
        if is_python(frame)
        else f'"{frame.function}"'
    )


class Site(msgspec.Struct, frozen=True, kw_only=True):
    frame: Frame  # the innermost in the user's own code, if there is one
    stack: tuple[Frame, ...]  # innermost first
    share_pct: float  # of the samples of its kind
    samples: int = 0
    within: Frame | None = None  # in a profile: the innermost call that most of these samples were in

    @property
    def place(self) -> str:
        return place_of(self.frame) + (f", in {place_of(self.within)}" if self.within else "")


class Sites(msgspec.Struct, frozen=True, kw_only=True):
    """Where a process's launching thread, or else its main thread, was. Most frequent first."""

    samples: int = 0
    stalls: tuple[Site, ...] = ()
    syncs: tuple[Site, ...] = ()
    lately: tuple[Site, ...] = ()  # over the last few seconds, whatever it was doing
    unchanged_s: float = 0.0  # for how long every sample has shown the same stack
