"""One run of py-spy, bounded in time, memory and output."""

import contextlib
import os
import resource
import select
import shutil
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

_TIME_LIMIT_S = 3.0
_POLL_MS = 100
_EXIT_WAIT_S = 1.0  # it cannot be killed while it waits for a stuck target's memory
_MAX_OUTPUT_BYTES, _MESSAGE_BYTES = 2 << 20, 200
_SO_SNDBUFFORCE, _SO_TIMESTAMPNS, _TIME = 32, 35, struct.Struct("qq")
_LIMITS = {resource.RLIMIT_DATA: 48 << 20, resource.RLIMIT_CPU: 2, resource.RLIMIT_CORE: 0}
_ENVIRONMENT = {"RUST_LOG": "py_spy::python_spy=info,py_spy::python_process_info=info"}
_FIRST_THREAD_READ = b"] looking up thread names"


class SpyError(Exception):
    """The text says why there are no stacks."""


@dataclass(frozen=True)
class Dump:
    output: bytes
    log: bytes
    end_ns: int
    # Reading the stacks takes a small part of the run. It is done in two goes, which end at these instants.
    first_read_ns: int | None = None
    printed_ns: int | None = None


class _Message(NamedTuple):
    unix_ns: int
    data: bytes


def find_py_spy() -> str | None:
    """Beside the Python comes first, since sudo resets PATH. As root, never from a relative directory."""
    directories = [os.path.dirname(sys.executable), *os.get_exec_path()]
    return shutil.which("py-spy", path=os.pathsep.join(filter(os.path.isabs, directories)))


class Spy:
    def __init__(self, program: str, time_limit_s: float = _TIME_LIMIT_S) -> None:
        self._cpu_s = 0.0
        self._program = program
        self._time_limit_s = time_limit_s
        self._cancelled = False
        self._runs: dict[int, subprocess.Popen[bytes]] = {}  # by the PID that each reads

    def cancel(self) -> None:
        """Ends the run in progress. Safe in any thread."""
        self._cancelled = True

    def take_cpu_s(self) -> float:
        """What its runs have taken since the last call."""
        taken_s, self._cpu_s = self._cpu_s, 0.0
        return taken_s

    def dump(self, pid: int) -> Dump:
        self._runs = {read: child for read, child in self._runs.items() if child.poll() is None}
        if pid in self._runs:  # more would pile up behind it, in the pod's memory and process limits
            raise SpyError("py-spy is stuck in the kernel, waiting for its memory or its files")
        start_ns, cpu_before_s = time.monotonic_ns(), _children_cpu_s()
        try:
            with contextlib.ExitStack() as cleanup:
                (output, its_output), (log, its_log) = _open_sockets(cleanup), _open_sockets(cleanup)
                # Without --nonblocking py-spy stops the target with ptrace.
                command = [self._program, "dump", "--nonblocking", "--json", "--pid", str(pid)]
                with its_output, its_log:
                    child = self._runs[pid] = subprocess.Popen(
                        command,
                        stdin=subprocess.DEVNULL,
                        stdout=its_output.fileno(),
                        stderr=its_log.fileno(),
                        cwd="/",
                        env=_ENVIRONMENT,
                    )
                cleanup.callback(_end, child)
                with contextlib.suppress(OSError):  # it has already ended
                    for kind, limit in _LIMITS.items():
                        resource.prlimit(child.pid, kind, (limit, limit))
                printed, logged = self._read(output, log)
        except OSError as error:
            raise SpyError(f"py-spy cannot be run ({error.strerror})") from None
        finally:
            self._cpu_s += _children_cpu_s() - cpu_before_s
        end_ns, offset_ns = time.monotonic_ns(), _unix_offset_ns()

        def instant_ns(messages: Iterable[_Message]) -> int | None:
            at_ns = next((message.unix_ns - offset_ns for message in messages), 0)
            return at_ns if start_ns <= at_ns <= end_ns else None

        return Dump(
            output=b"".join(message.data for message in printed),
            log=b"".join(message.data for message in logged),
            end_ns=end_ns,
            first_read_ns=instant_ns(message for message in logged if _FIRST_THREAD_READ in message.data),
            printed_ns=instant_ns(printed),
        )

    def _read(self, *sockets: socket.socket) -> list[list[_Message]]:
        received: dict[int, list[_Message]] = {each.fileno(): [] for each in sockets}
        unfinished = {each.fileno(): each for each in sockets}
        readable = select.poll()  # not select(): the probes may hold more than 1024 descriptors
        for descriptor in unfinished:
            readable.register(descriptor, select.POLLIN)
        room_bytes, give_up_at = _MAX_OUTPUT_BYTES, time.monotonic() + self._time_limit_s
        while unfinished:
            if self._cancelled or time.monotonic() > give_up_at:
                raise SpyError(f"py-spy gave no answer in {self._time_limit_s:g} s")
            for descriptor, _ in readable.poll(_POLL_MS):
                data, notes, _, _ = unfinished[descriptor].recvmsg(_MAX_OUTPUT_BYTES, socket.CMSG_SPACE(_TIME.size))
                if not data:
                    readable.unregister(unfinished.pop(descriptor))
                    continue
                if (room_bytes := room_bytes - len(data) - _MESSAGE_BYTES) < 0:
                    raise SpyError(f"its stacks come to more than {_MAX_OUTPUT_BYTES >> 20} MiB")
                unix_s, ns = _TIME.unpack(notes[0][2]) if notes else (0, 0)
                received[descriptor].append(_Message(unix_s * 10**9 + ns, data))
        return list(received.values())


def _open_sockets(cleanup: contextlib.ExitStack) -> tuple[socket.socket, socket.socket]:
    """Unlike a pipe, these have the kernel note the time of each write, however late we come to read it."""
    ours, theirs = map(cleanup.enter_context, socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    ours.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    with contextlib.suppress(PermissionError):  # the usual size holds some 700 frames
        theirs.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, _MAX_OUTPUT_BYTES)
    return ours, theirs


def _end(child: subprocess.Popen[bytes]) -> None:
    child.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_EXIT_WAIT_S)


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _unix_offset_ns() -> int:
    """The best of three: being descheduled between the two clocks makes it too small."""
    return max(time.time_ns() - time.monotonic_ns() for _ in range(3))
