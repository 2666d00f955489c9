"""Reads the Python tracebacks in a log, a line at a time, while other processes' lines come between them."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from kubectl_gpudebug.records.stacks import Frame

MAX_TRACEBACKS = 256
_MAX_WRITERS = 256
_LONGEST_LINE = 2000
_MOST_STRAY_LINES = 20

_HEADER = "Traceback (most recent call last):"
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
# What a launcher or a logger puts before each line of one process.
_WRITERS = (
    r"\[(?:rank|default)\d+\]: ?",  # torch.distributed, and torchrun --tee
    r"\[\d+,\d+\]<std(?:err|out)>:",  # mpirun --tag-output
    r"\([\w. -]{1,60} pid=\d+[^)]{0,40}\) ",  # Ray and vLLM
    r"\d{1,4}: ",  # srun --label
)
_WRITER = re.compile(rf"((?:{'|'.join(_WRITERS)}){{0,3}})(?:ERROR [\d-]+ [\d:]+ \[?[\w./]+:\d+\] ?)?")
_RANK = re.compile(r"\[rank(\d{1,9})\]: ?")
_FRAME = re.compile(r' +File "([^"]+)", line (\d{1,9})(?:, in (.+))?$')
_EXCEPTION = re.compile(r"((?:[\w<>]+\.)+\w+|[A-Z_]\w*[a-z]\w*)(?::(?: .*)?)?$")
_SURE_NAME = re.compile(r"[^:]*(?:\.|Error|Exception|Exit|Interrupt|Iteration|Warning)")
_GROUP_MARGIN = re.compile(r"(?:  )+(?:[|+] |\|$|(?=\+-))")
_CHAINS = ("During handling of the above exception", "The above exception was the direct cause")
_SURVIVED = ("Exception in thread", "Exception ignored", "--- Logging error ---")
_RERAISED = re.compile(r"Caught \w+ in (.{1,60})\.$|-- (Process \d+) terminated with the following error")
_REPORTED = re.compile(r" +(rank|exitcode) +: (-?\d{1,9})\b")
_LIBRARY = re.compile(r"/(?:site|dist)-packages/|/lib(?:64)?/python3\.\d+t?/|/torchinductor_|^<|/bin/[^/.]+$|\.pyx$")
_OUTERMOST = ("<module>", "_run_module_as_main", "_bootstrap")


@dataclass(eq=False)
class Traceback:
    stamp: str
    rank: int | None = None
    survived: bool = False  # Python says that the process went on
    from_the_top: bool | None = None  # it starts at the program's first frame, as an uncaught exception's does
    text: str = ""
    own_frame: Frame | None = None
    last_frame: Frame | None = None
    within: str | None = None
    first: "Traceback | None" = None  # of its chain
    reported: dict[str, int] = field(default_factory=dict)  # by torchrun, of the process that failed first

    def add_frame(self, frame: Frame) -> None:
        if self.from_the_top is None:
            self.from_the_top = frame.function in _OUTERMOST
        # `python -c` is the user's code, but the methods that dataclasses write have the same file name.
        if not _LIBRARY.search(frame.file) or (frame.file == "<string>" and self._only_inline):
            self.own_frame = frame
        self.last_frame = frame

    def open_inner(self, within: str | None) -> None:
        """What it only passes on takes its place."""
        self.text, self.last_frame, self.within = "", None, within or self.within

    @property
    def _only_inline(self) -> bool:
        return self.own_frame is None or self.own_frame.file == "<string>"


def read_tracebacks(lines: Iterable[str]) -> list[Traceback]:
    """The last ones, in the order in which they began. Each line starts with its timestamp."""
    found: deque[Traceback] = deque(maxlen=MAX_TRACEBACKS)
    writers: dict[str, _Writer] = {}
    for line in lines:
        stamp, _, message = line.partition(" ")
        name, text = _split(message)
        if name not in writers and len(writers) < _MAX_WRITERS:
            writers[name] = _Writer(int(rank[1]) if (rank := _RANK.search(name)) else None, found)
        if name in writers:
            writers[name].add(stamp, text)
    return [each for each in found if each.text]


def _split(message: str) -> tuple[str, str]:
    """Who wrote a line, and what."""
    text = _COLOUR.sub("", message.rstrip().rpartition("\r")[2][:_LONGEST_LINE])
    # A progress bar leaves its line open, and the traceback starts on it.
    if text.endswith(_HEADER) and not _WRITER.fullmatch(text[: -len(_HEADER)]) and (rank := _RANK.search(text)):
        text = text[rank.start() :] if "|" in text[: rank.start()] else text
    writer = _WRITER.match(text)
    assert writer
    return writer[1].strip(), text[writer.end() :]


class _Writer:
    """The lines of one process."""

    def __init__(self, rank: int | None, found: deque[Traceback]) -> None:
        self._rank, self._found = rank, found
        self._open = Traceback("")
        self._state: Literal["outside", "frames", "message", "report", "root-cause"] = "outside"
        self._coming: Literal["chained", "inner", "survived"] | None = None
        self._in_later_members = False  # of an exception group
        self._indent = 0
        self._strays = 0

    def add(self, stamp: str, line: str) -> None:
        if margin := _GROUP_MARGIN.match(line):
            if self._in_later_members or self._at_member(line[margin.end() :]):
                return
            line = line[margin.end() :]
        elif line.endswith(_HEADER):
            self._in_later_members = False
        elif line.startswith(_CHAINS):
            self._in_later_members, self._coming = False, "chained"
            return

        if self._state in ("report", "root-cause") and not line.startswith(_HEADER):
            self._add_to_report(line)
        elif line.endswith(_HEADER):
            self._begin(stamp)
        elif frame := _FRAME.match(line):
            self._add_frame(stamp, frame)
        elif self._state == "frames":
            self._add_after_frames(line.removeprefix(" " * self._indent))
        elif line.startswith(_SURVIVED):
            self._state, self._coming = "outside", "survived"
        elif self._state == "message":
            self._add_to_message(line)
        elif line:
            self._coming = None

    def _at_member(self, line: str) -> bool:
        """A group's first member stands for it."""
        if line.startswith("+-+-") and self._open.text:
            self._open.open_inner("an exception group")
            self._state, self._coming = "frames", "inner"
        elif line.startswith("+--") and self._state == "message":
            self._state, self._in_later_members = "outside", True
        return line.startswith("+-")

    def _begin(self, stamp: str) -> None:
        last = self._open
        if self._coming == "inner":
            last.open_inner(None)
        elif self._coming == "chained" and last.text:
            last.first = last.first or Traceback(stamp, text=last.text, own_frame=last.own_frame)
            last.text, last.last_frame = "", None
            if not last.within:  # else the chain is a worker's, and the frames around it still hold
                last.stamp, last.own_frame, last.from_the_top = stamp, None, None
        else:
            self._open = Traceback(stamp, self._rank, survived=self._coming == "survived")
            self._found.append(self._open)
        self._state, self._coming, self._indent, self._strays = "frames", None, 0, 0

    def _add_frame(self, stamp: str, frame: re.Match[str]) -> None:
        if self._state == "message" and not _SURE_NAME.match(self._open.text):
            self._state, self._open.text = "frames", ""  # that was another thread's line, such as "Epoch: 3"
        elif self._state != "frames" and not frame[3]:
            self._begin(stamp)  # a syntax error in the script itself has no header
        if self._state == "frames":
            self._open.add_frame(Frame(frame[1], int(frame[2]), frame[3] or "<module>"))

    def _add_after_frames(self, line: str) -> None:
        if _EXCEPTION.match(line):
            self._open.text, self._coming, self._strays = line, None, 0
            self._state = "report" if line.endswith("ChildFailedError:") else "message"
            self._notice_reraise(line)
        elif not line.startswith(" "):  # source text and carets are indented
            self._strays += 1
            self._state = "frames" if self._strays <= _MOST_STRAY_LINES else "outside"

    def _add_to_message(self, line: str) -> None:
        """Nothing marks a message's end, so it goes on only after a colon."""
        text = self._open.text
        if not line or self._notice_reraise(line):
            return
        if not _SURE_NAME.match(text) and _SURE_NAME.match(line) and _EXCEPTION.match(line):
            self._add_after_frames(line)
        elif text.endswith(":") and len(text) < _LONGEST_LINE:
            self._open.text = f"{text} {line.strip()}"
        elif self._coming != "inner" or self._strays > _MOST_STRAY_LINES:
            self._state, self._coming = "outside", None
        else:
            self._strays += 1

    def _notice_reraise(self, line: str) -> bool:
        if reraised := _RERAISED.search(line):
            self._open.within = reraised[1] or reraised[2].lower()
            self._coming = "inner"
        return bool(reraised)

    def _add_to_report(self, line: str) -> None:
        """torchrun lists every process that failed, and last the one that failed first."""
        if line.startswith("Root Cause"):
            self._state = "root-cause"
        elif self._state == "root-cause" and (reported := _REPORTED.match(line)):
            self._open.reported[reported[1]] = int(reported[2])
        elif self._state == "root-cause" and line.endswith(_HEADER):
            self._open.open_inner(None)
            self._open.rank = self._open.reported.get("rank")
            self._state, self._indent = "frames", 2
        elif self._state == "root-cause" and line.startswith("=="):
            self._state = "outside"
