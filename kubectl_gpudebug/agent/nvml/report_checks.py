"""Checks what the NVML child says. The library runs in that process, so it can say anything."""

import re
import time
from collections.abc import Iterator

import msgspec

from kubectl_gpudebug.agent.nvml.messages import (
    MAX_GPUS,
    MAX_PROCESSES,
    THROTTLE_REASONS,
    Failure,
    Report,
    decode_report,
)
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid

_MAX_LINE_BYTES = 64 << 10
_MAX_TEXT_LENGTH = 200
# Several times what the most GPUs would send, and more than a full pipe holds.
_WINDOW_S, _MAX_WINDOW_LINES, _MAX_WINDOW_BYTES = 5.0, 4000, 4 << 20
_UUID = re.compile(r"[A-Za-z0-9/-]{1,96}")


class BadReportError(Exception):
    """The text says what was wrong, and quotes nothing of the child's."""


class ReportChecks:
    def __init__(self) -> None:
        self._pending = b""
        self._uuids: set[str] = set()
        self._started_ns = time.monotonic_ns()
        self._window_ends_at = 0.0
        self._window_lines = self._window_bytes = 0

    def feed(self, chunk: bytes) -> Iterator[Report]:
        *lines, self._pending = (self._pending + chunk).split(b"\n")
        self._meter(len(lines), len(chunk))
        if any(len(line) > _MAX_LINE_BYTES for line in (*lines, self._pending)):
            raise BadReportError("an overlong report")
        for line in lines:
            try:
                report: Report = decode_report(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                raise BadReportError("something that is not a GPU report") from None
            if isinstance(report, Failure):
                yield Failure(printable(report.text), report.nvml_code if _in_range("", report.nvml_code) else None)
            elif self._is_sound(report):
                yield report
            else:
                raise BadReportError("an impossible figure or name")

    def _meter(self, lines: int, size_bytes: int) -> None:
        if (now := time.monotonic()) >= self._window_ends_at:
            self._window_ends_at, self._window_lines, self._window_bytes = now + _WINDOW_S, 0, 0
        self._window_lines += lines
        self._window_bytes += size_bytes
        if self._window_lines > _MAX_WINDOW_LINES or self._window_bytes > _MAX_WINDOW_BYTES:
            raise BadReportError("a flood of reports")

    def _is_sound(self, report: Report) -> bool:
        if isinstance(report, Gpu):
            self._uuids.add(report.uuid)
            if not _UUID.fullmatch(report.uuid) or len(self._uuids) > MAX_GPUS:
                return False
        if isinstance(report, GpuSample | Xid) and (
            report.uuid not in self._uuids or not self._started_ns <= report.at_ns <= time.monotonic_ns()
        ):
            return False
        if isinstance(report, GpuSample) and not set(report.throttle_reasons or ()) <= set(THROTTLE_REASONS.values()):
            return False
        return _in_range("", report)


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text[:_MAX_TEXT_LENGTH])


def _in_range(field: str, value: object) -> bool:
    match value:
        case msgspec.Struct():
            return all(_in_range(name, getattr(value, name)) for name in value.__struct_fields__)
        case tuple():
            return len(value) <= MAX_PROCESSES and all(_in_range(field, item) for item in value)
        case str():
            return len(value) <= _MAX_TEXT_LENGTH and value.isprintable()
        case int() | float():
            return 0 <= value <= (100 if field.endswith("_pct") else (1 << 63) - 1)
    return True
