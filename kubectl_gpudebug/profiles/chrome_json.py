"""The JSON that the profiler writes, a few megabytes of events at a time.

Text is cut between two events, and msgspec decodes each piece: five times as fast as a parser that can pause anywhere.
A cut in the wrong place leaves a bracket open, so it cannot decode, and the piece then grows instead.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from kubectl_gpudebug.analysis.model.limits import HOW_TO_PROFILE
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.input_file import READ_ERRORS, open_text

PIECE_CHARACTERS = 4 << 20
MAX_PIECE_CHARACTERS = 32 << 20
EXPORT_HINT = "Name a file that --record wrote, or one from torch.profiler's export_chrome_trace()."

_EVENTS_BEGIN = re.compile(r'"traceEvents"\s*:\s*\[')
_UP_TO_LAST_EVENT = re.compile(r'(?s:.*)\}(\s*,\s*)\{\s*"(?:ph|name|cat|args|ts|dur|pid|tid|id)"\s*:')
# The profiler prints a ratio with a zero duration, and an empty argument, as what is not JSON.
_NOT_A_VALUE = re.compile(r'(?<=[^\\]":)\s*+(?:-?(?:inf|nan|NaN|Infinity)|N/A|)(?=\s*[,}])')
# Nor does it escape the quotes and backslashes in a name. Its fields come in a fixed order, which shows where one ends.
_UNESCAPED = (
    re.compile(r'("ph": ?"X",\s*"cat": ?"\w+",\s*"name": ?")(.{0,9999}?)(",\s*"pid":)'),
    re.compile(r'("traceName": ")(.{0,9999}?)("\s*[,}])'),
)
_CONTROLS = dict.fromkeys(range(32), " ")
_T = TypeVar("_T")


class Event(msgspec.Struct, gc=False):
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float | None = None
    dur: float | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")  # decoded only for the few kinds of event whose arguments matter


class Device(msgspec.Struct, rename="camel"):
    id: int | None = None
    name: str | None = None
    total_global_mem: int | None = None


class Distributed(msgspec.Struct):
    rank: int | None = None
    world_size: int | None = None


class Document(msgspec.Struct, rename="camel"):
    trace_events: list[Event]
    device_properties: list[Device] | None = None
    distributed_info: Distributed | None = None
    base_time_nanoseconds: int | None = None


class NoGpuTraceError(GpuDebugError):
    """The file is sound, but holds something else. In a folder it is passed over."""


def looks_like_a_trace(path: Path) -> bool:
    try:
        with open_text(path, errors="replace") as file:
            return bool(_EVENTS_BEGIN.search(file.read(PIECE_CHARACTERS)))
    except (GpuDebugError, *READ_ERRORS):
        return False


def read_pieces(path: Path) -> Iterator[Document]:
    """Only the last one has the fields that lie outside the list of events."""
    try:
        yield from _pieces(path)
    except (*READ_ERRORS, msgspec.DecodeError, RecursionError) as error:
        if isinstance(error, EOFError) or "truncated" in str(error):
            raise GpuDebugError(
                f"{path} is cut short: it ends in the middle of the trace",
                "Wait until the profiler has finished writing it, or copy it again. If the job was killed while it "
                "wrote, profile fewer steps.",
            ) from error
        reason = re.sub(r" \(byte \d+\)|\[\d+\]", "", str(error))  # its places are within a piece
        raise GpuDebugError(
            f"{path} is damaged: {reason}", "Use the file as the profiler wrote it, or profile again."
        ) from error


def _pieces(path: Path) -> Iterator[Document]:
    with open_text(path, errors="replace") as file:
        text = file.read(PIECE_CHARACTERS)
        if not (begin := _EVENTS_BEGIN.search(text)):
            raise _no_events(path, text)
        head, text = text[: begin.end()], text[begin.end() :]
        while more := file.read(PIECE_CHARACTERS):
            text += more
            try:
                if not (cut := _UP_TO_LAST_EVENT.match(text)):
                    raise msgspec.DecodeError(f"an event is longer than {MAX_PIECE_CHARACTERS >> 20} MiB")
                yield Document(_decode(f"[{text[: cut.start(1)]}]", list[Event]))
                text = text[cut.end(1) :]
            except msgspec.DecodeError:
                if len(text) > MAX_PIECE_CHARACTERS:
                    raise
        yield _decode(head + text, Document)


def _decode(text: str, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.DecodeError:
        return msgspec.json.decode(_repaired(text), type=kind, strict=False)


def _repaired(text: str) -> str:
    for pattern in _UNESCAPED:
        text = pattern.sub(lambda name: name[1] + name[2].replace("\\", "/").replace('"', "'") + name[3], text)
    return _NOT_A_VALUE.sub("null", text).translate(_CONTROLS)


def _no_events(path: Path, start: str) -> GpuDebugError:
    if not start.strip():
        return GpuDebugError(f"{path} is empty", "Copy it again from where it was made, or profile again.")
    if re.match(r'\s*\{\s*"schemaVersion"', start) and not start.rstrip().endswith("}"):
        raise EOFError
    if re.match(r'\s*\[\s*\{.{0,999}"ph"', start, re.DOTALL):
        cause = f"{path} is a bare list of events, as the CPU-only legacy profiler and other tools write"
        return NoGpuTraceError(cause, HOW_TO_PROFILE)
    cause = f"{path} is neither a gpu-debug recording nor a PyTorch profiler trace: it has no traceEvents"
    return NoGpuTraceError(cause, EXPORT_HINT)
