"""A process's files in /proc. It may go at any moment, so what cannot be read is empty."""

import os
import re

TICK_NS = 1_000_000_000 // os.sysconf("SC_CLK_TCK")


def read_proc(pid: int, name: str, limit_bytes: int = 1 << 20) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read(limit_bytes)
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
