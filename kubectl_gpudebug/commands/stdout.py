"""What happens when stdout cannot be written, as on a full disk."""

import contextlib
import io
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from kubectl_gpudebug.errors import GpuDebugError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_NEXT_STEP = "Make room where it goes, or send it elsewhere, and run the command again."
_RESCUED = (
    "The trace was ended, and what could not be written is above, on stderr. Make room, or send stdout elsewhere."
)


class _Stdout(io.FileIO):
    failure: OSError | None = None
    stop_trace: Callable[[], None] | None = None
    rescued = False

    def write(self, data: "ReadableBuffer", /) -> int:
        """It fails once at most, or the flush at exit would fail again."""
        whole = bytes(data)
        if not self.failure:
            try:
                _write_all(self.fileno(), whole)
            except BrokenPipeError as error:  # the reader has had enough, which typer takes quietly
                self.failure = error
                raise
            except OSError as error:
                self.failure = error
                if not self.stop_trace:
                    raise self.explained(_NEXT_STEP) from error
                self.rescued = True
                self.stop_trace()
        if self.rescued:
            with contextlib.suppress(OSError):
                _write_all(2, whole)
        return len(whole)

    def explained(self, next_step: str) -> GpuDebugError:
        assert self.failure
        return GpuDebugError(f"cannot write to stdout: {self.failure.strerror}", next_step)


def guard_stdout() -> None:
    if not isinstance(old := sys.stdout, io.TextIOWrapper):
        return
    old.reconfigure(errors="replace")  # an ASCII locale has no µ
    if old is sys.__stdout__:
        raw = _Stdout(old.fileno(), "w", closefd=False)
        sys.stdout = io.TextIOWrapper(raw, old.encoding, old.errors, None, old.line_buffering, old.write_through)


def rescue_results(stop_trace: Callable[[], None]) -> None:
    """A live trace cannot be had again. So from now on a failure ends it in order, and stderr gets the results."""
    if raw := _guarded():
        raw.stop_trace = stop_trace


def finish_stdout() -> None:
    """Raises if some of the output did not get there."""
    if raw := _guarded():
        sys.stdout.flush()
        if raw.rescued:
            raise raw.explained(_RESCUED)


def _guarded() -> _Stdout | None:
    raw = getattr(sys.stdout, "buffer", None)
    return raw if isinstance(raw, _Stdout) else None


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
