"""Python stacks, read without pausing the target."""

from kubectl_gpudebug.records.base import Part, Record

MAX_THREADS = 16
MAX_FRAMES = 64
MAX_TEXT = 200
ANNOTATION, OPERATOR = "<annotation>", "<operator>"
"""The `file` of a frame that is no Python function: a profile's named range, or a call of native code."""


class Frame(Part, frozen=True):
    file: str
    line: int
    function: str


class ThreadStack(Part, frozen=True):
    tid: int | None  # as the target's container sees it; before Python 3.11 only the main thread's is known
    frames: tuple[Frame, ...]  # innermost first; a very deep stack lacks its middle
    at_ns: int | None = None  # when it was read, where that is known well enough to set beside single calls


class StackSamples(Record, frozen=True):
    """One look at a process's Python threads, the main thread first."""

    process: int
    at_ns: int = 0
    threads: tuple[ThreadStack, ...] = ()
    gpu_busy: bool = False  # a profile shows that the GPU had work then, so this is no stall
