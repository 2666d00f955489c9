"""A stream of records in a file: a signature and a version, then blocks of frames, each compressed and checksummed.

Blocks stand alone, so a file that was cut short loses only its last one. docs/recordings.md has the layout.
"""

import itertools
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.framing import MAX_FRAME_BYTES, FrameDecoder, FrameError, encode
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import Target, TraceEnd, TraceStart

SIGNATURE = b"\x89gpu-debug\r\n\x1a\n"  # as in PNG, it does not survive being handled as text
VERSION = 1
FILE_HEADER = SIGNATURE + VERSION.to_bytes(2, "little")

MAX_BLOCK_BYTES = 2 * MAX_FRAME_BYTES
MAX_EXPANSION = 64  # traces of the simulator expand about 7 times, and deflate allows 1,032
_FULL_BLOCK_BYTES = 1 << 20
_BLOCK = struct.Struct("<II?")  # the payload's size and CRC-32, and whether the trace ends in it
_HEADER_BYTES = _BLOCK.size + 4  # with a CRC-32 of its own, or a damaged size would pass for a cut


class RecordingError(ValueError):
    """The text completes a sentence that starts with the file's name."""


class ForeignError(RecordingError):
    pass


class NewerError(RecordingError):
    pass


class DamagedError(RecordingError):
    def __init__(self, what: str, offset: int) -> None:
        super().__init__(f"is damaged at byte {offset}: {what}")
        self.offset = offset


class Packer:
    """Turns records into the bytes to append. It holds back at most one interval's worth."""

    def __init__(self) -> None:
        self._frames = bytearray()
        self._header = FILE_HEADER

    def add(self, record: Record) -> bytes:
        self._frames += encode(record)
        if len(self._frames) < _FULL_BLOCK_BYTES and not isinstance(record, TraceStart | Interval | TraceEnd):
            return b""
        packed = self._header + block(_compress(self._frames), last=isinstance(record, TraceEnd))
        self._header = b""
        self._frames.clear()
        return packed


def block(payload: bytes, *, last: bool) -> bytes:
    fields = _BLOCK.pack(len(payload), zlib.crc32(payload), last)
    return fields + _checksum(fields) + payload


def _checksum(fields: bytes) -> bytes:
    return zlib.crc32(fields).to_bytes(4, "little")


def _compress(frames: bytearray) -> bytes:
    payload = zlib.compress(frames, 3)
    if len(frames) <= MAX_EXPANSION * len(payload):
        return payload
    # A target must not make its own recording look like a bomb. Huffman coding alone gains 8 times at most.
    weaker = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    return weaker.compress(frames) + weaker.flush()


class _Block(NamedTuple):
    offset: int
    payload: bytes
    last: bool


def verify(file: BinaryIO) -> bool:
    """Checks every checksum, and that a trace starts here. Returns whether the file holds the trace's end."""
    whole = sum(found.last for found in _blocks(file)) > 0
    next(read(file))
    return whole


def read(file: BinaryIO) -> Iterator[Record]:
    """`Target` comes first and `TraceEnd` last, wherever the file was cut."""
    records = itertools.chain.from_iterable(map(_unpack, _blocks(file)))
    first = next(records, None)
    if not isinstance(first, Target):
        raise RecordingError("ends before its first record" if first is None else "does not start with a target")
    yield first
    for record in records:
        yield record
        if isinstance(record, TraceEnd):
            return
    yield TraceEnd("recording-cut")


def _blocks(file: BinaryIO) -> Iterator[_Block]:
    file.seek(0)
    _check_header(file.read(len(FILE_HEADER)))
    while len(header := file.read(_HEADER_BYTES)) == _HEADER_BYTES:
        offset = file.tell() - _HEADER_BYTES
        size, crc, last = _BLOCK.unpack_from(header)
        intact = header[_BLOCK.size :] == _checksum(header[: _BLOCK.size])
        if intact and size > MAX_BLOCK_BYTES:
            raise DamagedError(f"a block claims {size} bytes, and the limit is {MAX_BLOCK_BYTES}", offset)
        payload = file.read(size) if intact else b""
        if intact and len(payload) < size:
            return
        if not intact or zlib.crc32(payload) != crc:
            if _ends_in_zeros(file):
                return
            raise DamagedError("a checksum does not match", offset)
        yield _Block(offset, payload, last)
        if last:
            if file.read(1):
                raise DamagedError("more follows the end of the trace", file.tell() - 1)
            return


def _check_header(header: bytes) -> None:
    if not header:
        raise RecordingError("is empty")
    if not SIGNATURE.startswith(header[: len(SIGNATURE)]):
        raise ForeignError("is not a gpu-debug recording")
    version = int.from_bytes(header[len(SIGNATURE) :], "little")
    if len(header) == len(FILE_HEADER) and version > VERSION:
        raise NewerError(f"has recording format {version}, and this release reads up to {VERSION}")
    if not FILE_HEADER.startswith(header):
        raise DamagedError(f"there is no format {version}", len(SIGNATURE))


def _ends_in_zeros(file: BinaryIO) -> bool:
    """After a power cut, a file may have its full length and zeros in place of what had not reached the disk."""
    file.seek(-1, 1)
    return not any(chunk.strip(b"\0") for chunk in iter(lambda: file.read(_FULL_BLOCK_BYTES), b""))


def _unpack(found: _Block) -> Iterator[Record]:
    limit = min(MAX_BLOCK_BYTES, MAX_EXPANSION * len(found.payload))
    inflater, decoder = zlib.decompressobj(), FrameDecoder()
    try:
        frames = inflater.decompress(found.payload, limit + 1)
        if len(frames) > limit:
            raise DamagedError(f"a block of {len(found.payload)} bytes expands beyond {limit}", found.offset)
        yield from decoder.feed(frames)
    except (zlib.error, FrameError) as error:
        raise DamagedError(str(error)[:200], found.offset) from error
    if not inflater.eof or decoder.pending_bytes:
        raise DamagedError("a block ends inside a record", found.offset)
