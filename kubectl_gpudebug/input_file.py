"""Opening a text file that a user names, however their tools saved it."""

import codecs
import contextlib
import gzip
import io
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from kubectl_gpudebug.errors import GpuDebugError

READ_ERRORS = (OSError, EOFError, zlib.error)

_MAX_EXPANSION = 200  # events and profiler traces expand 10 to 50 times, and gzip allows 1,032
_ANY_EXPANSION_BYTES = 32 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


class LimitError(OSError):
    """The file would take far longer to read than any real one of its size."""


class _Unpacked(gzip.GzipFile):
    def __init__(self, packed: io.BufferedReader) -> None:
        super().__init__(fileobj=packed)
        self._packed = packed
        self._unpacked_bytes = 0

    def read1(self, size: int = -1) -> bytes:
        """`TextIOWrapper` calls it for a line, or for a given length."""
        data = super().read1(size)
        self._unpacked_bytes += len(data)
        if self._unpacked_bytes > max(_ANY_EXPANSION_BYTES, _MAX_EXPANSION * self._packed.tell()):
            raise LimitError(f"it unpacks to over {_MAX_EXPANSION} times its size, which is the limit")
        return data


@contextlib.contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """UTF-8, or what a byte-order mark says; with any line endings; gzipped or not."""
    with contextlib.ExitStack() as files:
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise GpuDebugError(f"{path} is a folder, a pipe or a device", "Name a plain file.")
            plain = files.enter_context(path.open("rb"))
            packed = plain.peek(2).startswith(_GZIP_MAGIC)
        except OSError as error:
            raise GpuDebugError(f"cannot read {path}: {error.strerror}", "Check the path and its mode.") from error
        content = files.enter_context(_Unpacked(plain)) if packed else plain
        try:
            start = content.peek(4)
        except READ_ERRORS as error:
            raise GpuDebugError(f"cannot unpack {path}: {error}", "Copy it again from where it was made.") from error
        encoding = next((name for marks, name in _ENCODINGS if start.startswith(marks)), "utf-8-sig")
        yield files.enter_context(io.TextIOWrapper(content, encoding, errors))
