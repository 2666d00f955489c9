"""The system calls that the NVML child may not make.

NVML is closed and changes with the driver, so a list of what it may call would break on somebody's node. This one
takes away only the ways to outlive the agent, to reach another process or a network, and the kernel's riskiest doors.
"""

import errno
import struct
from dataclasses import dataclass

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16  # offsets in seccomp_data
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_X32_CALLS = 0x40000000
_CLONE_THREAD, _AF_UNIX, _PR_SET_PDEATHSIG = 0x10000, 1, 1

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}


@dataclass(frozen=True)
class _Denied:
    x86_64: int
    aarch64: int | None
    only_if: tuple[int, int] | None = None  # a test of the first argument
    unless: tuple[int, int] | None = None
    error: int = errno.EPERM


_DENIED = {
    "fork": _Denied(57, None),
    "vfork": _Denied(58, None),
    "clone": _Denied(56, 220, unless=(_IF_ANY_BIT, _CLONE_THREAD)),
    "clone3": _Denied(435, 435, error=errno.ENOSYS),  # a filter cannot read its flags; glibc falls back to clone
    "execve": _Denied(59, 221),
    "execveat": _Denied(322, 281),
    "prctl": _Denied(157, 167, only_if=(_IF_EQUAL, _PR_SET_PDEATHSIG)),
    "socket": _Denied(41, 198, unless=(_IF_EQUAL, _AF_UNIX)),  # a network namespace does not confine vsock
    "ptrace": _Denied(101, 117),
    "unshare": _Denied(272, 97),
    "setns": _Denied(308, 268),
    "bpf": _Denied(321, 280),
    "perf_event_open": _Denied(298, 241),
    "userfaultfd": _Denied(323, 282),
    "io_uring_setup": _Denied(425, 425),
    "syslog": _Denied(103, 116),
    "add_key": _Denied(248, 217),
    "request_key": _Denied(249, 218),
    "keyctl": _Denied(250, 219),
}


def filter_program(machine: str) -> bytes:
    """Classic BPF, eight bytes an instruction."""
    refuse = _step(_RETURN, _FAIL | errno.EPERM)
    allow = _step(_RETURN, _ALLOW)
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, ARCHITECTURES[machine], skip_if_true=1), refuse]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1), refuse]
    for call in _DENIED.values():
        if (number := getattr(call, machine)) is None:
            continue
        verdict = [_step(_RETURN, _FAIL | call.error)]
        if call.only_if:
            verdict = [_step(_LOAD, _FIRST_ARGUMENT), _step(*call.only_if, skip_if_false=1), *verdict, allow]
        elif call.unless:
            verdict = [_step(_LOAD, _FIRST_ARGUMENT), _step(*call.unless, skip_if_true=1), *verdict, allow]
        steps += [_step(_IF_EQUAL, number, skip_if_false=len(verdict)), *verdict]
    return b"".join([*steps, allow])


def _step(code: int, value: int, *, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)
