"""What a thread waits for, by the system call that it is in. Reading that neither wakes nor stops it."""

import os
import platform
import struct
from collections.abc import Sequence
from typing import NamedTuple

from kubectl_gpudebug.agent.address_space import read_memory
from kubectl_gpudebug.agent.proc import read_proc, read_stat

# A system call's numbers on x86_64 and on aarch64, and the state in it. The first argument decides the last four.
SYSTEM_CALLS: dict[str, tuple[int, int | None, str]] = {
    "nanosleep": (35, 101, "sleep"),
    "clock_nanosleep": (230, 115, "sleep"),
    "connect": (42, 203, "socket"),
    "accept": (43, 202, "socket"),
    "accept4": (288, 242, "socket"),
    "sendto": (44, 206, "socket"),
    "recvfrom": (45, 207, "socket"),
    "sendmsg": (46, 211, "socket"),
    "recvmsg": (47, 212, "socket"),
    "wait4": (61, 260, "child"),
    "waitid": (247, 95, "child"),
    "fsync": (74, 82, "writing"),
    "fdatasync": (75, 83, "writing"),
    "msync": (26, 227, "writing"),
    "flock": (73, 32, "lock"),
    "epoll_wait": (232, None, "events"),
    "epoll_pwait": (281, 22, "events"),
    "futex": (202, 98, "futex"),
    "select": (23, None, "select"),
    "pselect6": (270, 72, "select"),
    "poll": (7, None, "poll"),
    "ppoll": (271, 73, "poll"),
    "read": (0, 63, "read"),
    "readv": (19, 65, "read"),
    "pread64": (17, 67, "read"),
    "write": (1, 64, "write"),
    "writev": (20, 66, "write"),
    "pwrite64": (18, 68, "write"),
}
_KINDS = {(arm if platform.machine() == "aarch64" else x86): kind for x86, arm, kind in SYSTEM_CALLS.values()}
_DESCRIPTOR = struct.Struct("i")


class State(NamedTuple):
    name: str | None  # as in `ThreadStack.state`
    lock_address: int | None = None


def read_state(pid: int, tid: int, gil: Sequence[range] = ()) -> State:
    """`gil` is where the process's GIL lies."""
    match read_proc(pid, f"task/{tid}/syscall", 256).split():
        case []:
            return State(None)
        case [b"running"]:
            return State("running")
        case [number, argument, *_] if kind := _KINDS.get(int(number)):
            first = int(argument, 16)
        case _:  # a page fault, or a call such as open() or stat(), which waits only for storage
            return State("reading" if read_stat(pid, f"task/{tid}/stat")[1][:1] == [b"D"] else "waiting")
    match kind:
        case "futex":
            return State("gil") if any(first in part for part in gil) else State("lock", first)
        case "select":  # until Python 3.10, time.sleep() selects on nothing
            return State("events" if first else "sleep")
        case "poll" if len(watched := read_memory(pid, first, _DESCRIPTOR.size)) == _DESCRIPTOR.size:
            return State(_state_on(pid, _DESCRIPTOR.unpack(watched)[0], "waiting"))
        case "poll":
            return State("waiting")
        case "read" | "write":
            return State(_state_on(pid, first, "reading" if kind == "read" else "writing"))
    return State(kind)


def _state_on(pid: int, descriptor: int, if_a_file: str) -> str:
    try:
        name = os.readlink(f"/proc/{pid}/fd/{descriptor}")
    except OSError:
        return "waiting"
    if (kind := name.partition(":")[0]) in ("socket", "pipe"):
        return kind
    return if_a_file if name.startswith("/") and not name.startswith("/dev/") else "waiting"
