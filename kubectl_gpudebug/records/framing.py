"""Records as bytes: a four-byte little-endian length, then MessagePack."""

import importlib
import operator
import pkgutil
import struct
from collections.abc import Iterator
from functools import cache, reduce
from typing import Any

import msgspec

from kubectl_gpudebug import records
from kubectl_gpudebug.records.base import Fact, Record

MAX_FRAME_BYTES = 16 << 20

_LENGTH = struct.Struct("<I")


class _Tagged(msgspec.Struct):
    type: str


_decode_tag = msgspec.msgpack.Decoder(_Tagged).decode


class FrameError(ValueError):
    """The bytes are not a stream of records."""


@cache
def record_types() -> dict[object, type[Record]]:
    """Every kind of record that this package defines, by its tag."""
    names = (f"{records.__name__}.{module.name}" for module in pkgutil.iter_modules(records.__path__))
    found = (value for name in names for value in vars(importlib.import_module(name)).values())
    kinds = {value for value in found if isinstance(value, type(Record)) and issubclass(value, Record)} - {Record, Fact}
    return {kind.__struct_config__.tag: kind for kind in kinds}


@cache
def _decoder() -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(reduce(operator.or_, record_types().values()))


def encode(record: Record) -> bytes:
    body = msgspec.msgpack.encode(record)
    return _LENGTH.pack(len(body)) + body


class FrameDecoder:
    """Turns chunks of any size into records. It skips the kinds of record that a later release has added."""

    def __init__(self) -> None:
        self._pending = bytearray()

    @property
    def pending_bytes(self) -> int:
        return len(self._pending)

    def feed(self, chunk: bytes) -> Iterator[Record]:
        self._pending += chunk
        while len(self._pending) >= _LENGTH.size:
            (size,) = _LENGTH.unpack_from(self._pending)
            if size > MAX_FRAME_BYTES:
                raise FrameError(f"a frame claims {size} bytes, and the limit is {MAX_FRAME_BYTES}")
            end = _LENGTH.size + size
            if len(self._pending) < end:
                return
            body = self._pending[_LENGTH.size : end]
            del self._pending[:end]
            if (record := _decode(body)) is not None:
                yield record


def _decode(body: bytearray) -> Record | None:
    try:
        try:
            record: Record = _decoder().decode(body)
        except msgspec.ValidationError:
            if _decode_tag(body).type in record_types():
                raise
            return None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FrameError(str(error)) from error
    return record
