"""What a command says on stderr."""

import contextlib
import itertools
import math
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from kubectl_gpudebug.text.safe import printable

_SPIN_S = 0.1
_LOG_EVERY_S = 10.0
_SLOW_S = 3.0
_BACKLOG_EVERY_S = 5.0
_WARNINGS_AT_MOST = 8
_MOST_HELD_LINES = 5000
_CLEAR_LINE = "\r\x1b[K"


def say(text: str) -> None:
    _write("".join(f"{printable(line)}\n" for line in text.rstrip("\n").split("\n")))


def say_tracing(subject: str, duration_s: float | None) -> None:
    """Scripts wait for this line to know that the probes are live."""
    say(f"Tracing {subject} " + (f"for {duration_s:g} s" if duration_s else "until Ctrl-C"))


def confirm(question: str) -> bool:
    with LOG.held():
        _write(f"{printable(question)} [y/N] ")
        try:
            answer = sys.stdin.readline()
        except (KeyboardInterrupt, UnicodeDecodeError):
            answer = ""
        _write("" if answer.endswith("\n") else "\n")
    return answer.strip().lower() in ("y", "yes")


def _write(text: str) -> None:
    with contextlib.suppress(OSError):  # nobody reads stderr any more; the results may still be wanted
        sys.stderr.write(text)
        sys.stderr.flush()


class _LogLines:
    """The lines of -v, which come from any thread at any time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: deque[str] | None = None
        self._dropped = 0

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def add(self, text: str) -> None:
        line = f"{printable(text)}\n"
        with self._lock:
            if self._held is None:
                # A spinner may be on this line. It draws itself again below.
                _write(_CLEAR_LINE + line if sys.stderr.isatty() else line)
            else:
                self._dropped += len(self._held) == _MOST_HELD_LINES
                self._held.append(line)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keeps the lines back while a full-screen view or a question has the terminal."""
        lines: deque[str] = deque(maxlen=_MOST_HELD_LINES)
        with self._lock:
            self._held, self._dropped = lines, 0
        try:
            yield
        finally:
            with self._lock:
                self._held = None
                dropped = f"({self._dropped} earlier lines of the log were dropped)\n" if self._dropped else ""
                _write(dropped + "".join(lines))


LOG = _LogLines()


class _Progress:
    _backlog_at = -math.inf

    def backlog(self, text: str) -> None:
        """Says some of the reports. They are lines on a terminal too, where the results come between them."""
        if not LOG.is_held and time.monotonic() - self._backlog_at >= _BACKLOG_EVERY_S:
            self._backlog_at = time.monotonic()
            say(text)


class StderrProgress(_Progress):
    def note(self, text: str) -> None:
        say(text)

    def warn(self, text: str) -> None:
        say(f"warning: {text}")

    def waiting(self, text: str) -> contextlib.AbstractContextManager[None]:
        """A spinner on a terminal. Elsewhere a line, repeated now and then with the time so far."""
        return _ticking(_spin if sys.stderr.isatty() else _log, text)

    def if_slow(self, text: str) -> contextlib.AbstractContextManager[None]:
        """For what is usually too quick to mention."""
        return _ticking(_log_if_slow, text)


class SharedProgress(_Progress):
    """For several traces that start at once, whose spinners would overwrite each other."""

    def __init__(self, *, with_notes: bool) -> None:
        self._with_notes = with_notes
        self._warnings: set[str] = set()

    def note(self, text: str) -> None:
        if self._with_notes:
            say(text)

    def warn(self, text: str) -> None:
        if text not in self._warnings and len(self._warnings) < _WARNINGS_AT_MOST:
            self._warnings.add(text)
            say(f"warning: {text}")

    def waiting(self, text: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    if_slow = waiting


class SilentProgress(SharedProgress):
    """For a check whose outcome alone matters."""

    def __init__(self) -> None:
        super().__init__(with_notes=False)

    def warn(self, text: str) -> None:
        pass


@contextlib.contextmanager
def _ticking(show: Callable[[str, threading.Event], None], text: str) -> Iterator[None]:
    done = threading.Event()
    ticker = threading.Thread(target=show, args=(text, done), daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()


def _log_if_slow(text: str, done: threading.Event) -> None:
    if not done.wait(_SLOW_S):
        _log(text, done)


def _spin(text: str, done: threading.Event) -> None:
    started = time.monotonic()
    for frame in itertools.cycle("|/-\\"):
        line = f"{frame} {time.monotonic() - started:.0f}s {printable(text)}"
        _write(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1])
        if done.wait(_SPIN_S):
            break
    _write(_CLEAR_LINE)


def _log(text: str, done: threading.Event) -> None:
    started = time.monotonic()
    say(text)
    while not done.wait(_LOG_EVERY_S):
        say(f"{text} ({time.monotonic() - started:.0f} s so far)")
