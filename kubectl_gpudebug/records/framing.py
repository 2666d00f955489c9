"""Records as bytes: a four-byte little-endian length, then MessagePack."""

import struct
from collections.abc import Iterator

import msgspec

from kubectl_gpudebug.records import control, counters, events, gpu, host, pod, security, stacks, totals, trace
from kubectl_gpudebug.records.base import Record

AnyRecord = (
    control.Hello
    | control.TraceRequest
    | control.Heartbeat
    | control.Stop
    | control.Ack
    | control.Refusal
    | trace.Target
    | trace.TraceStart
    | trace.Process
    | trace.ProcessExit
    | trace.KernelName
    | trace.BlindSpot
    | trace.TraceEnd
    | totals.Interval
    | events.EventBatch
    | gpu.Gpu
    | gpu.GpuSample
    | gpu.Xid
    | host.HostSample
    | host.Origin
    | stacks.StackSamples
    | pod.PodHistory
    | counters.HardwareCounters
    | security.Baseline
    | security.Sightings
)

MAX_FRAME_BYTES = 16 << 20

_LENGTH = struct.Struct("<I")
_KNOWN_TAGS = {kind.__struct_config__.tag for kind in AnyRecord.__args__}


class _Tagged(msgspec.Struct):
    type: str


_decode_record = msgspec.msgpack.Decoder(AnyRecord).decode
_decode_tag = msgspec.msgpack.Decoder(_Tagged).decode


class FrameError(ValueError):
    """The bytes are not a stream of records."""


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
            record: Record = _decode_record(body)
        except msgspec.ValidationError:
            if _decode_tag(body).type in _KNOWN_TAGS:
                raise
            return None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FrameError(str(error)) from error
    return record
