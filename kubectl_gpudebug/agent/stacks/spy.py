"""One run of py-spy, bounded in time, memory and output."""

import contextlib
import os
import resource
import select
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass

_TIME_LIMIT_S = 3.0
_POLL_MS = 100
_EXIT_WAIT_S = 1.0  # it cannot be killed while it waits for a stuck target's memory
_MAX_OUTPUT_BYTES = 4 << 20
_LIMITS = {resource.RLIMIT_DATA: 48 << 20, resource.RLIMIT_CPU: 2, resource.RLIMIT_CORE: 0}
# The log tells when the stacks were read, which takes a small part of the run.
_ENVIRONMENT = {"RUST_LOG": "py_spy::python_spy=info"}


class SpyError(Exception):
    """The text says why there are no stacks."""


@dataclass(frozen=True)
class Dump:
    output: bytes
    log: bytes
    start_ns: int
    end_ns: int
    unix_offset_ns: int  # the wall clock less the monotonic one


def find_py_spy() -> str | None:
    """Beside the Python comes first, since sudo resets PATH. As root, never from a relative directory."""
    directories = [os.path.dirname(sys.executable), *os.get_exec_path()]
    return shutil.which("py-spy", path=os.pathsep.join(filter(os.path.isabs, directories)))


class Spy:
    def __init__(self, program: str, time_limit_s: float = _TIME_LIMIT_S) -> None:
        self.cpu_s = 0.0  # that the last run took
        self._program = program
        self._time_limit_s = time_limit_s
        self._cancelled = False

    def cancel(self) -> None:
        """Ends the run in progress. Safe in any thread."""
        self._cancelled = True

    def dump(self, pid: int) -> Dump:
        start_ns, cpu_before_s = time.monotonic_ns(), _children_cpu_s()
        try:
            # Without --nonblocking py-spy stops the target with ptrace.
            child = subprocess.Popen(
                [self._program, "dump", "--nonblocking", "--json", "--pid", str(pid)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd="/",
                env=_ENVIRONMENT,
            )
        except OSError as error:
            raise SpyError(f"py-spy cannot be run ({error.strerror})") from None
        assert child.stdout
        assert child.stderr
        with child.stdout, child.stderr:
            try:
                with contextlib.suppress(OSError):  # it has already ended
                    for kind, limit in _LIMITS.items():
                        resource.prlimit(child.pid, kind, (limit, limit))
                output, log = self._read(child.stdout.fileno(), child.stderr.fileno())
            finally:
                child.kill()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_EXIT_WAIT_S)
                self.cpu_s = _children_cpu_s() - cpu_before_s
        end_ns = time.monotonic_ns()
        return Dump(output, log, start_ns, end_ns, _unix_offset_ns())

    def _read(self, *descriptors: int) -> list[bytes]:
        received = {descriptor: bytearray() for descriptor in descriptors}
        pipes = select.poll()  # not select(): the probes may hold more than 1024 descriptors
        for descriptor in descriptors:
            pipes.register(descriptor, select.POLLIN)
        unfinished, give_up_at = len(descriptors), time.monotonic() + self._time_limit_s
        while unfinished:
            if self._cancelled or time.monotonic() > give_up_at:
                raise SpyError(f"py-spy gave no answer in {self._time_limit_s:g} s")
            for descriptor, _ in pipes.poll(_POLL_MS):
                if chunk := os.read(descriptor, 1 << 16):
                    received[descriptor] += chunk
                else:
                    pipes.unregister(descriptor)
                    unfinished -= 1
            if sum(map(len, received.values())) > _MAX_OUTPUT_BYTES:
                raise SpyError(f"its stacks come to more than {_MAX_OUTPUT_BYTES >> 20} MiB")
        return [bytes(received[descriptor]) for descriptor in descriptors]


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _unix_offset_ns() -> int:
    """The best of three: being descheduled between the two clocks makes it too small."""
    return max(time.time_ns() - time.monotonic_ns() for _ in range(3))
