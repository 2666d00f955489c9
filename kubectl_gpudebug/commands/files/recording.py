"""Saving a stream of records while it is shown (--record), and opening a saved one."""

import contextlib
import os
import shlex
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from kubectl_gpudebug.commands.files.output import OutputFile
from kubectl_gpudebug.commands.progress import say
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records import recording
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.redaction import redacted
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.records.trace import TraceEnd


@contextlib.contextmanager
def recording_to(path: Path | None, *, overwrite: bool) -> Iterator[Callable[[RecordSource], RecordSource]]:
    """Enter it before the pod is touched, so that a bad path fails first. It yields what wraps the one source."""
    if path is None:
        yield lambda source: source
        return
    with contextlib.closing(_Recorder(OutputFile(path, overwrite=overwrite))) as recorder:
        yield lambda source: _Recorded(source, recorder)


def open_recording(path: Path) -> RecordSource:
    """As fast as it can be read, and as often. It refuses a bad file now, and warns of one that was cut short."""
    with _reading(path) as file:
        if not recording.verify(file):
            say(f"warning: {path} was cut short, or is still being written. What it holds up to the cut is used.")
    return _Recording(path)


class _Recorder:
    """No failure of the file ends the trace."""

    def __init__(self, output: OutputFile) -> None:
        self._output = output
        self._packer = recording.Packer()
        self._descriptor: int | None = None
        self._failure: str | None = None

    def add(self, record: Record) -> None:
        if self._failure or not (packed := self._packer.add(redacted(record))):
            return
        try:
            self._append(packed)
        except GpuDebugError as error:
            self._failure = error.cause
        except OSError as error:
            self._failure = f"cannot write {self._output.path}: {error.strerror}"
        if self._failure:
            say(f"warning: {self._failure}. The trace goes on without being recorded.")

    def close(self) -> None:
        if self._descriptor is not None:
            try:
                os.close(self._descriptor)
            except OSError as error:  # NFS reports a full disk this late
                self._failure = error.strerror
        if self._failure:  # again, because the full-screen view hides the first warning
            kept = "Nothing was recorded" if self._descriptor is None else "The recording was cut short"
            say(f"warning: {kept} ({self._failure})")
        elif self._descriptor is not None:
            say(f"Recorded to {self._output.path}")

    def _append(self, packed: bytes) -> None:
        if self._descriptor is None:
            with self._output.writing() as file:
                file.write(packed)
                file.flush()
                descriptor = os.dup(file.fileno())
            self._descriptor = descriptor
            return
        while packed:
            packed = packed[os.write(self._descriptor, packed) :]


class _Recorded:
    def __init__(self, source: RecordSource, recorder: _Recorder) -> None:
        self._source = source
        self._recorder = recorder

    def __iter__(self) -> Iterator[Record]:
        for record in self._source:
            self._recorder.add(record)
            yield record

    def stop(self) -> None:
        self._source.stop()


class _Recording:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._stop_wanted = False

    def __iter__(self) -> Iterator[Record]:
        with _reading(self._path) as file:
            for record in recording.read(file):
                yield record
                if self._stop_wanted and not isinstance(record, TraceEnd):
                    yield TraceEnd("stopped")
                    return

    def stop(self) -> None:
        self._stop_wanted = True


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise recording.ForeignError("is a folder, a pipe or a device")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise GpuDebugError(
            f"cannot read {path}: {error.strerror}", "Check the path. A recording is private to the user who made it."
        ) from error
    except recording.RecordingError as error:
        raise GpuDebugError(f"{path} {error}", _next_step(path, error)) from error


def _next_step(path: Path, error: recording.RecordingError) -> str:
    match error:
        case recording.NewerError():
            return "Upgrade gpu-debug to open it."
        case recording.ForeignError():
            return (
                "Name a file that --record wrote, as it was written: not unpacked, packed or converted as text.\n"
                "A profiler trace is for explain, compare and export."
            )
        case recording.DamagedError(offset=offset) if offset > len(recording.FILE_HEADER):
            salvage = f"head -c {offset} < {shlex.quote(str(path))} > intact.gpudebug"
            return f"Copy it again from where it was made, or keep the part before the damage:\n  {salvage}"
    return "Copy it again from where it was made, or record again."
