"""A process's files in /proc. It may go at any moment, so what cannot be read is empty."""

import os
import re
import time

TICK_NS = 1_000_000_000 // os.sysconf("SC_CLK_TCK")
_CHUNK_BYTES = 1 << 15


def read_proc(pid: int, name: str, limit_bytes: int = 1 << 20) -> bytes:
    try:
        fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)  # quicker than open(), and a pod has many processes
        try:
            content = bytearray()
            while chunk := os.read(fd, min(_CHUNK_BYTES, limit_bytes - len(content))):
                content += chunk
            return bytes(content)
        finally:
            os.close(fd)
    except OSError:
        return b""


def read_stat(pid: int, name: str = "stat") -> tuple[str, list[bytes]]:
    """A task's name, and the fields from its state on. There are none once it has gone."""
    head, _, tail = read_proc(pid, name, 4096).rpartition(b")")
    return head.partition(b"(")[2].decode(errors="replace"), tail.split()


def list_tids(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def read_own_tid(pid: int, tid: int) -> int | None:
    """A thread's ID in its own namespace."""
    match = re.search(rb"\nNSpid:.*\t(\d+)", read_proc(pid, f"task/{tid}/status"))
    return int(match[1]) if match else None


def read_cpu_ns(pid: int) -> int | None:
    """What all its threads have used, from the clock that clock_getcpuclockid names."""
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)
    except OSError:
        return None
