"""The kernel calls that BCC does not offer: links with cookies, and reading a whole map at once."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from kubectl_gpudebug.agent.libc import syscall

TRACE_UPROBE_MULTI = 48

_NUMBERS = {"x86_64": (321, 298), "aarch64": (280, 241)}  # bpf, perf_event_open
_MAP_UPDATE, _PROG_LOAD, _MAP_LOOKUP_AND_DELETE, _MAP_LOOKUP_BATCH, _LINK_CREATE = 2, 5, 21, 24, 28
_PROG_TYPE_KPROBE, _ATTACH_PERF_EVENT, _PERF_FLAG_FD_CLOEXEC = 2, 41, 8
_UPROBE_PMU = Path("/sys/bus/event_source/devices/uprobe")
_BATCH_ENTRIES = 512


def _bpf(command: int, attributes: bytes | ctypes.Array[ctypes.c_char]) -> int:
    buffer = _buffer(attributes) if isinstance(attributes, bytes) else attributes
    return syscall(_NUMBERS[platform.machine()][0], command, ctypes.addressof(buffer), len(buffer))


def _buffer(content: bytes) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(content, len(content))


def link_multi(program: int, path: str, pid: int, probes: Sequence[tuple[int, int]], *, at_return: bool) -> int:
    """One link for many (file offset, cookie) probes in one process."""
    name = _buffer(os.fsencode(path) + b"\0")
    offsets, cookies = ((ctypes.c_uint64 * len(probes))(*column) for column in zip(*probes, strict=True))
    head = struct.pack("=IIII", program, 0, TRACE_UPROBE_MULTI, 0)
    addresses = struct.pack("=QQQQ", ctypes.addressof(name), ctypes.addressof(offsets), 0, ctypes.addressof(cookies))
    return _bpf(_LINK_CREATE, head + addresses + struct.pack("=IIi4x", len(probes), at_return, pid))


def link_perf(program: int, path: str, pid: int, offset: int, cookie: int, *, at_return: bool) -> int:
    """One probe through a perf event. The link owns the event."""
    name = _buffer(os.fsencode(path) + b"\0")
    pmu = int((_UPROBE_PMU / "type").read_text())
    event = _buffer(struct.pack("=IIQQ32xQQ", pmu, 72, at_return, 1, ctypes.addressof(name), offset))
    number = _NUMBERS[platform.machine()][1]
    event_fd = syscall(number, ctypes.addressof(event), pid, -1, -1, _PERF_FLAG_FD_CLOEXEC)
    try:
        return _bpf(_LINK_CREATE, struct.pack("=IIIIQ", program, event_fd, _ATTACH_PERF_EVENT, 0, cookie))
    finally:
        os.close(event_fd)


def multi_links_filter_by_process() -> bool:
    """Whether uprobe_multi is there and has the fix of Linux 6.10, before which it saw a process's first thread alone.

    Distributions backport, so ask the kernel: the fix also made a negative PID invalid.
    """
    return_zero, licence = _buffer(struct.pack("=QQ", 0xB7, 0x95)), _buffer(b"GPL\0")
    addresses = ctypes.addressof(return_zero), ctypes.addressof(licence)
    try:
        program = _bpf(_PROG_LOAD, struct.pack("=IIQQ44xI", _PROG_TYPE_KPROBE, 2, *addresses, TRACE_UPROBE_MULTI))
    except OSError:
        return False

    def refusal(pid: int) -> int | None:
        try:
            os.close(link_multi(program, "/", pid, [(0, 0)], at_return=False))
        except OSError as error:
            return error.errno
        return None

    try:
        return refusal(0) == errno.EBADF and refusal(-1) == errno.EINVAL
    finally:
        os.close(program)


class Map:
    def __init__(self, fd: int, key_bytes: int, value_bytes: int) -> None:
        self._fd = fd
        self._key_bytes, self._value_bytes = key_bytes, value_bytes
        self._keys = ctypes.create_string_buffer(key_bytes * _BATCH_ENTRIES)
        self._values = ctypes.create_string_buffer(value_bytes * _BATCH_ENTRIES)

    def put(self, key: bytes, value: bytes) -> None:
        buffers = _buffer(key), _buffer(value)
        _bpf(_MAP_UPDATE, struct.pack("=I4xQQQ", self._fd, *map(ctypes.addressof, buffers), 0))

    def take(self, key: bytes) -> bytes | None:
        """Removes an entry and gives its value."""
        buffers = _buffer(key), ctypes.create_string_buffer(self._value_bytes)
        try:
            _bpf(_MAP_LOOKUP_AND_DELETE, struct.pack("=I4xQQ", self._fd, *map(ctypes.addressof, buffers)))
        except FileNotFoundError:
            return None
        return buffers[1].raw

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        position = ctypes.c_uint64()
        resume, more = 0, True
        while more:
            addresses = map(ctypes.addressof, (position, self._keys, self._values))
            request = _buffer(struct.pack("=QQQQIIQQ", resume, *addresses, _BATCH_ENTRIES, self._fd, 0, 0))
            try:
                _bpf(_MAP_LOOKUP_BATCH, request)
            except FileNotFoundError:
                more = False
            resume = ctypes.addressof(position)
            (count,) = struct.unpack_from("=I", request, 32)
            keys = ctypes.string_at(self._keys, count * self._key_bytes)
            values = ctypes.string_at(self._values, count * self._value_bytes)
            for index in range(count):
                key_at, value_at = index * self._key_bytes, index * self._value_bytes
                yield keys[key_at : key_at + self._key_bytes], values[value_at : value_at + self._value_bytes]
