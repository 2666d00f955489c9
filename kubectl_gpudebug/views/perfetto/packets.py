"""Perfetto's TracePacket messages, as bytes. The field numbers are those of perfetto_trace.proto.

A recording may hold ten million calls. So a packet is encoded once, apart from its timestamp, and stamped for each
call like it, which the protobuf library has no way to do.
"""

import struct
from collections.abc import Mapping
from enum import IntEnum
from typing import BinaryIO

from kubectl_gpudebug.text.safe import printable

MAX_INTERNED = 1 << 15

_MAX_TEXT = 1024
_STATE_CLEARED, _NEEDS_STATE = 1, 2
# Fourteen bits as two bytes of a varint that goes on. Protobuf allows a varint to be longer than it need be.
_PAIRS = [bytes((bits & 0x7F | 0x80, bits >> 7 | 0x80)) for bits in range(1 << 14)]
_TIMESTAMP_BYTES = 9

Details = Mapping[str, str | int]


class _Type(IntEnum):
    BEGIN = 1
    END = 2
    INSTANT = 3
    COUNTER = 4


class _Table(IntEnum):
    CATEGORIES = 1
    NAMES = 2
    DETAIL_NAMES = 3
    DETAIL_VALUES = 29


class Packets:
    """`begin`, `end`, `instant` and `counter` return a packet for `stamp`. It holds until `forget` is called."""

    def __init__(self, out: BinaryIO) -> None:
        self._write = out.write
        self._interned: dict[tuple[_Table, str], int] = {}
        self.forget()

    @property
    def full(self) -> bool:
        return len(self._interned) >= MAX_INTERNED

    def forget(self) -> None:
        self._interned.clear()
        self._write(_field(1, _number(10, 1) + _number(13, _STATE_CLEARED)))

    def stamp(self, packet: bytes, at_ns: int) -> None:
        at_ns = at_ns if at_ns > 0 else 0
        low, middle = _PAIRS[at_ns & 0x3FFF], _PAIRS[at_ns >> 14 & 0x3FFF]
        self._write(b"".join((packet, low, middle, _PAIRS[at_ns >> 28 & 0x3FFF], _PAIRS[at_ns >> 42 & 0x3FFF], b"\0")))

    def process_track(self, uuid: int, pid: int, name: str) -> None:
        self._describe(_number(1, uuid) + _field(3, _number(1, pid & 0x7FFFFFFF) + _text(6, name)))

    def thread_track(self, uuid: int, pid: int, tid: int, name: str | None) -> None:
        ids = _number(1, pid & 0x7FFFFFFF) + _number(2, tid & 0x7FFFFFFF)
        self._describe(_number(1, uuid) + _field(4, ids + (_text(5, name) if name else b"")))

    def track(self, uuid: int, name: str, parent: int | None = None, unit: str | None = None) -> None:
        """With a unit, it is a counter's."""
        under = b"" if parent is None else _number(5, parent)
        self._describe(_number(1, uuid) + _text(2, name) + under + (b"" if unit is None else _field(8, _text(6, unit))))

    def begin(self, track: int, name: str, category: str, details: Details) -> bytes:
        return _event(_Type.BEGIN, track, self._labels(name, category, details))

    def end(self, track: int) -> bytes:
        return _event(_Type.END, track, b"")

    def instant(self, track: int, name: str, category: str, details: Details) -> bytes:
        return _event(_Type.INSTANT, track, self._labels(name, category, details))

    def counter(self, track: int, value: float) -> bytes:
        return _event(_Type.COUNTER, track, _varint(44 << 3 | 1) + struct.pack("<d", value))

    def _labels(self, name: str, category: str, details: Details) -> bytes:
        labels = _number(10, self._intern(_Table.NAMES, name)) + _number(3, self._intern(_Table.CATEGORIES, category))
        for key, value in details.items():
            held = (
                _number(3, value) if isinstance(value, int) else _number(17, self._intern(_Table.DETAIL_VALUES, value))
            )
            labels += _field(4, _number(1, self._intern(_Table.DETAIL_NAMES, key)) + held)
        return labels

    def _intern(self, table: _Table, text: str) -> int:
        text = text[:_MAX_TEXT]
        if (number := self._interned.get((table, text))) is None:
            number = self._interned[table, text] = len(self._interned) + 1
            entry = _field(table, _number(1, number) + _text(2, text))
            self._write(_field(1, _ON_SEQUENCE + _field(12, entry)))
        return number

    def _describe(self, descriptor: bytes) -> None:
        self._write(_field(1, _number(10, 1) + _field(60, descriptor)))


def _event(kind: _Type, track: int, rest: bytes) -> bytes:
    unstamped = _ON_SEQUENCE + _field(11, _number(9, kind) + _number(11, track) + rest) + _varint(8 << 3)
    return _varint(1 << 3 | 2) + _varint(len(unstamped) + _TIMESTAMP_BYTES) + unstamped


def _text(number: int, text: str) -> bytes:
    return _field(number, printable(text[:_MAX_TEXT]).encode())


def _field(number: int, body: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(body)) + body


def _number(number: int, value: int) -> bytes:
    return _varint(number << 3) + _varint(value & (1 << 64) - 1)


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes((*encoded, value))


_ON_SEQUENCE = _number(10, 1) + _number(13, _NEEDS_STATE)
