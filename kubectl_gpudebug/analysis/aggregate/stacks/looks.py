"""A sample, with what else is known of its instant."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from msgspec.structs import replace

from kubectl_gpudebug.analysis.model.stacks import Stack
from kubectl_gpudebug.records.host import HostSample
from kubectl_gpudebug.records.stacks import MAX_FRAMES, MAX_TEXT, Frame, ThreadStack

Kind = Literal["stall", "sync", "alloc", "other"]


@dataclass(slots=True, eq=False)
class Gap:
    """A time without a call. The looks in one gap share this object."""

    start_ns: int
    end_ns: int
    drained: bool  # the host had just waited for the GPU, so none of it was hidden by queued work

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns


@dataclass(slots=True, eq=False)
class Look:
    at_ns: int
    weight_ns: int  # the time that it stands for, since samples come at an uneven pace
    threads: tuple[ThreadStack, ...]  # once it has a `kind`, the launching thread comes first
    collecting: bool = False
    states_at_ns: int | None = None
    gpu_busy: bool = False
    kind: Kind | None = None
    gap: Gap | None = None
    host: HostSample | None = None
    alike: int = 1  # for a worker, the size of its pool


class Looks:
    """Keeps every look at first, then every second, every fourth and so on."""

    def __init__(self, most: int) -> None:
        self.kept: list[Look] = []
        self._most, self._stride, self._count = most, 1, 0

    def add(self, look: Look) -> None:
        if self._count % self._stride:
            self.kept[-1].weight_ns += look.weight_ns
        else:
            if len(self.kept) >= self._most:
                for first, second in zip(self.kept[::2], self.kept[1::2], strict=False):
                    first.weight_ns += second.weight_ns
                self.kept, self._stride = self.kept[::2], self._stride * 2
            self.kept.append(look)
        self._count += 1


def bounded(threads: Iterable[ThreadStack]) -> tuple[ThreadStack, ...]:
    """A recording may hold more than the agent would send."""
    return tuple(
        replace(
            thread,
            frames=_shared(thread.frames[:MAX_FRAMES]),
            name=thread.name and thread.name[:MAX_TEXT],
            state=thread.state and thread.state[:MAX_TEXT],
        )
        for thread in threads
    )


def completed(thread: ThreadStack, earlier: Iterable[Stack]) -> ThreadStack:
    """A generator that yields while it is being read has no caller. An earlier stack may show where it is used."""
    last = thread.frames[-1] if thread.frames else None
    for stack in earlier if last and not last.function.endswith("<module>") else ():
        for at, frame in enumerate(stack[:-1]):
            if last and (frame.function, frame.file) == (last.function, last.file):
                return replace(thread, frames=_shared((*thread.frames, *stack[at + 1 :])[:MAX_FRAMES]))
    return thread


def _shared(stack: Stack) -> Stack:
    if any(len(frame.file) > MAX_TEXT or len(frame.function) > MAX_TEXT for frame in stack):
        stack = tuple(Frame(frame.file[-MAX_TEXT:], frame.line, frame.function[:MAX_TEXT]) for frame in stack)
    return _first_copy(stack)


@lru_cache(maxsize=512)
def _first_copy(stack: Stack) -> Stack:
    return stack
