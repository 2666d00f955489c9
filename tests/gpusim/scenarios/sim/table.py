"""Reads a table of the CUDA calls that one process made on a real GPU. The README has its columns."""

import csv
import gzip
import math
import re
import zlib
from pathlib import Path
from typing import NamedTuple

REQUIRED = ("start_us", "dur_us", "api")
_GZIP_MAGIC = b"\x1f\x8b"
_MOST_ARGUMENTS = 16


class TableError(ValueError):
    pass


class Row(NamedTuple):
    start_ns: int
    end_ns: int
    thread: str
    api: str
    stream: str
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    size_bytes: int
    copy: str
    on_gpu_ns: tuple[int, int, int] | None  # start, end, and how much of that it was busy

    @property
    def runs_kernels(self) -> bool:
        return "Launch" in self.api and "HostFunc" not in self.api


def read_table(path: Path) -> list[Row]:
    """In order of their start, the first at 0."""
    try:
        with path.open("rb") as file:
            opener = gzip.open if file.read(2) == _GZIP_MAGIC else open
        with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as file:
            delimiter = max(",;\t", key=file.readline().count)
            file.seek(0)
            reader = csv.DictReader(file, restval="", delimiter=delimiter, skipinitialspace=True)
            reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
            if missing := [name for name in REQUIRED if name not in reader.fieldnames]:
                raise TableError(f"it has no column {', '.join(missing)}")
            rows = sorted((_row(cells, reader.line_num) for cells in reader if cells["api"]), key=lambda row: row[:2])
    except (OSError, EOFError, csv.Error, zlib.error) as error:
        raise TableError(getattr(error, "strerror", None) or str(error)) from None
    if not rows:
        raise TableError("it holds no calls")
    return [_shifted(row, rows[0].start_ns) for row in rows]


def lap_ns(rows: list[Row]) -> int:
    return max(1000, *(max(row.end_ns, row.on_gpu_ns[1] if row.on_gpu_ns else 0) for row in rows))


def kernel_spans_ns(rows: list[Row]) -> list[tuple[int, int]]:
    """When at least one kernel ran, which is what NVML counts. A graph's idle time is put at its end."""
    spans: list[tuple[int, int]] = []
    for start, _, busy in sorted(row.on_gpu_ns for row in rows if row.on_gpu_ns and row.runs_kernels):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], start + busy)
        else:
            spans.append((start, start + busy))
    return spans


def symbol_of(kernel: str) -> str:
    """A driver holds mangled names, and a profiler prints them demangled. This keeps the words, but not the syntax."""
    if re.fullmatch(r"[\w.$]*", kernel):
        return kernel or "kernel"
    function, *rest = re.split(r"[<(]", kernel.removeprefix("void ").replace("(anonymous namespace)::", ""))
    scopes, words = (re.findall(r"[A-Za-z_]\w*", text, re.ASCII) for text in (function, " ".join(rest)))
    arguments = [word for word in dict.fromkeys(words) if word not in scopes][:_MOST_ARGUMENTS]
    name, template = ("".join(f"{len(word)}{word}" for word in part) for part in (scopes or ["kernel"], arguments))
    # The checksum keeps apart the kernels that have the same words.
    return f"_ZN{name}I{template}Lj{zlib.crc32(kernel.encode())}EEEvv"


def _row(cells: dict[str, str], line: int) -> Row:
    def text(name: str) -> str:
        return cells.get(name, "").strip()

    def shape(name: str, default: int) -> tuple[int, ...]:
        return (*(max(1, int(part)) for part in (text(name) or str(default)).lower().split("x")), 1, 1)[:3]

    try:
        start_ns = _ns(text("start_us"))
        on_gpu_ns = None
        if text("gpu_start_us") and text("gpu_end_us"):
            first, last = _ns(text("gpu_start_us")), _ns(text("gpu_end_us"))
            on_gpu_ns = first, last, max(0, _ns(text("gpu_busy_us")) if text("gpu_busy_us") else last - first)
        end_ns = start_ns + max(0, _ns(text("dur_us") or "0"))
        names = map(text, ("thread", "api", "stream", "kernel"))
        size_bytes = max(0, int(float(text("bytes") or 0)))
        shapes = shape("grid", 1000), shape("block", 256)
        return Row(start_ns, end_ns, *names, *shapes, size_bytes, text("copy"), on_gpu_ns)
    except (ValueError, OverflowError) as error:
        raise TableError(f"line {line}: {error}") from None


def _ns(microseconds: str) -> int:
    if not math.isfinite(value := float(microseconds)):
        raise ValueError(f"{microseconds} is not a time")
    return round(value * 1000)


def _shifted(row: Row, by_ns: int) -> Row:
    on_gpu_ns = row.on_gpu_ns and (row.on_gpu_ns[0] - by_ns, row.on_gpu_ns[1] - by_ns, row.on_gpu_ns[2])
    return row._replace(start_ns=row.start_ns - by_ns, end_ns=row.end_ns - by_ns, on_gpu_ns=on_gpu_ns)
