"""Turns a root process into one that can do little but ask the driver about some GPUs."""

import ctypes
import errno
import itertools
import os
import resource
import signal
import stat
import struct
from collections.abc import Sequence
from pathlib import Path

from kubectl_gpudebug.agent.nvml.messages import DeviceNode
from kubectl_gpudebug.agent.nvml.seccomp import ARCHITECTURES, filter_program

# No PID namespace: NVML lists only the processes in its caller's.
_NEW_NAMESPACES = 0x00020000 | 0x04000000 | 0x08000000 | 0x40000000  # mount, UTS, IPC, network
_READ_ONLY, _NO_SUID, _NO_DEVICES, _NO_EXEC, _REMOUNT, _BIND = 1, 2, 4, 8, 32, 4096
_RECURSIVE, _FOLLOW_HOST = 1 << 14, 1 << 19
_SET_PDEATHSIG, _SET_SECCOMP, _DROP_BOUNDING_CAPABILITY, _SET_NO_NEW_PRIVS = 1, 22, 24, 38
_SECCOMP_FILTER, _CAPABILITY_VERSION_3 = 2, 0x20080522

# Not "nobody": a workload may run as that, and processes of one user can signal and read each other.
_FIRST_USER = 2_000_000_000
_NEW_ROOT = Path("/sys")  # any directory that always exists will do as a place to build it
_SYSTEM_LIBRARIES = ("lib", "lib64", "usr/lib", "usr/lib64", "etc/ld.so.cache")
_HARMLESS_DEVICES = (DeviceNode("null", 1, 3), DeviceNode("urandom", 1, 9))
_LIMITS = {
    resource.RLIMIT_CORE: 0,
    resource.RLIMIT_NPROC: 64,
    resource.RLIMIT_NOFILE: 1024,
    resource.RLIMIT_DATA: 1 << 30,
}

_libc = ctypes.CDLL(None, use_errno=True)


def confine(devices: Sequence[DeviceNode], parent_pid: int) -> None:
    """Raises OSError unless every step worked. Nothing can be imported afterwards."""
    machine = os.uname().machine
    if machine not in ARCHITECTURES:
        raise OSError(errno.ENOTSUP, f"no system call filter for {machine}")
    _call("unshare", _NEW_NAMESPACES)
    _enter_bare_root(devices)
    for kind, limit in _LIMITS.items():
        _, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard),) * 2)
    _give_up_privileges()
    _prctl(_SET_PDEATHSIG, signal.SIGKILL)  # only now, because a change of user clears it
    if os.getppid() != parent_pid:
        raise OSError(errno.ESRCH, "the agent has gone")
    program = filter_program(machine)
    instructions = ctypes.create_string_buffer(program)
    header = ctypes.create_string_buffer(struct.pack("HP", len(program) // 8, ctypes.addressof(instructions)))
    _prctl(_SET_SECCOMP, _SECCOMP_FILTER, ctypes.addressof(header))


def _enter_bare_root(devices: Sequence[DeviceNode]) -> None:
    os.umask(0)
    _mount(None, Path("/"), None, _RECURSIVE | _FOLLOW_HOST)
    _mount("tmpfs", _NEW_ROOT, "tmpfs", _NO_SUID, "mode=755,size=64k")
    for name in _SYSTEM_LIBRARIES:
        source, place = Path("/", name), _NEW_ROOT / name
        if source.exists():
            place.parent.mkdir(0o755, exist_ok=True)
            place.mkdir() if source.is_dir() else place.touch()
            _mount(str(source), place, None, _BIND)
            _mount(None, place, None, _REMOUNT | _BIND | _READ_ONLY | _NO_SUID | _NO_DEVICES)
    for name, fs_type in (("proc", "proc"), ("sys", "sysfs")):
        (_NEW_ROOT / name).mkdir()
        _mount(fs_type, _NEW_ROOT / name, fs_type, _READ_ONLY | _NO_SUID | _NO_DEVICES | _NO_EXEC)
    for device in (*_HARMLESS_DEVICES, *devices):
        node = _NEW_ROOT / "dev" / device.name
        node.parent.mkdir(0o755, exist_ok=True)
        os.mknod(node, stat.S_IFCHR | 0o666, os.makedev(device.major, device.minor))
    _mount(None, _NEW_ROOT, None, _REMOUNT | _BIND | _READ_ONLY | _NO_SUID)
    os.chroot(_NEW_ROOT)
    os.chdir("/")


def _give_up_privileges() -> None:
    for capability in itertools.count():
        try:
            _prctl(_DROP_BOUNDING_CAPABILITY, capability)
        except OSError as error:
            if error.errno == errno.EINVAL:  # past the last one that this kernel has
                break
            raise
    user = _FIRST_USER + os.getpid()
    os.setgroups([])
    os.setresgid(user, user, user)
    os.setresuid(user, user, user)
    _call("capset", ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0)), bytes(24))
    _prctl(_SET_NO_NEW_PRIVS, 1)


def _mount(source: str | None, point: Path, fs_type: str | None, flags: int, options: str = "") -> None:
    _call(
        "mount",
        source and source.encode(),
        bytes(point),
        fs_type and fs_type.encode(),
        ctypes.c_ulong(flags),
        options.encode(),
    )


def _prctl(option: int, first: int, second: int = 0) -> None:
    _call("prctl", option, *map(ctypes.c_ulong, (first, second, 0, 0)))


def _call(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
