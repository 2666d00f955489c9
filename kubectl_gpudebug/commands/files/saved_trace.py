"""What explain, compare and export read: a recording, a profiler trace, or a folder of profiler traces."""

import contextlib
from pathlib import Path

from kubectl_gpudebug.commands.files.job_folder import is_job_folder
from kubectl_gpudebug.commands.files.recording import open_recording
from kubectl_gpudebug.commands.progress import StderrProgress
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.recording import SIGNATURE
from kubectl_gpudebug.records.source import RecordSource

_SUFFIXES = (".gpudebug", ".json", ".json.gz")
_SLOW_BYTES = 8 << 20


def saved_trace_named(text: str) -> Path | None:
    """An existing file wins over a TARGET. What can only be a path is one, so that the error is about the file."""
    path = Path(text)
    if text.startswith((".", "/", "~")) or text.endswith(("/", *_SUFFIXES)):
        return path
    with contextlib.suppress(OSError, GpuDebugError):
        # A folder such as deploy/vllm is as likely to hold manifests.
        if path.exists() and (not path.is_dir() or is_job_folder(path) or _holds_traces(path)):
            return path
    return None


def open_saved(path: Path) -> RecordSource:
    """It refuses a bad file now."""
    if not _is_profile(path):
        return open_recording(path)
    from kubectl_gpudebug.profiles.source import open_profile

    progress, warnings = StderrProgress(), list[str]()
    slow = path.is_dir() or path.stat().st_size >= _SLOW_BYTES
    with progress.waiting(f"Reading {path}") if slow else contextlib.nullcontext():
        source = open_profile(path, warnings.append)
    for warning in warnings:
        progress.warn(warning)
    return source


def _holds_traces(folder: Path) -> bool:
    from kubectl_gpudebug.profiles.source import holds_traces

    return holds_traces(folder)


def _is_profile(path: Path) -> bool:
    """What cannot be read, or is named as a recording, gets a recording's errors."""
    with contextlib.suppress(OSError):
        if path.is_dir():
            return not is_job_folder(path)
        if path.is_file() and ".gpudebug" not in path.suffixes:
            with path.open("rb") as file:
                return not file.read(len(SIGNATURE)).startswith(SIGNATURE[:4])
    return False
