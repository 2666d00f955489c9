"""What Ctrl-C and SIGTERM do before a trace is live, and during it."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from types import FrameType

_ECHO_S = 0.25  # `timeout` and `sudo` may deliver one interrupt twice


@contextlib.contextmanager
def interrupted_by_sigterm() -> Iterator[None]:
    """As by Ctrl-C, so that a privileged Job that is still starting is deleted at once."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextlib.contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """A second Ctrl-C kills the client. That is safe: the agent detaches when its input ends."""
    interrupted_at: float | None = None

    def on_signal(number: int, _: FrameType | None) -> None:
        nonlocal interrupted_at
        stop()
        if number != signal.SIGINT:
            return
        if interrupted_at is None:
            interrupted_at = time.monotonic()
        elif time.monotonic() - interrupted_at > _ECHO_S:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)

    previous = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
