"""The virtual machine: one CPU, no network, and nothing of this machine's that it can write."""

import os
import subprocess
from dataclasses import dataclass

from tests.bed.host import BedError, run, say
from tests.vm.kernel import kernel_image, write_initramfs

QEMU = "qemu-system-x86_64"

_BARE = ("nice", QEMU, "-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot", "-smp", "1")
_KVM = ("-accel", "kvm", "-cpu", "host")
_EMULATION = ("-accel", "tcg", "-cpu", "Nehalem")
# A panic reboots at once, which ends QEMU.
_KERNEL_OPTIONS = "console=ttyS0 panic=-1 oops=panic cgroup_no_v1=all"
# The emulator translates a library anew for each address that it is loaded at, and switches page tables slowly.
_EMULATED_KERNEL_OPTIONS = f"{_KERNEL_OPTIONS} norandmaps mitigations=off init_on_alloc=0"
# The serial ports carry the kernel's console, the output and the status. Closing one waits until it has sent all.
_SCRIPT = """
stty -F /dev/ttyS1 -opost 115200
({command} </dev/null 2>&1; echo $? >/dev/ttyS2) | cat >/dev/ttyS1
echo b >/proc/sysrq-trigger
"""
_MEMORY_MIB = 3072
_DISK_BYTES = 8 << 30
_KVM_TRIAL_S = 10
_TIME_LIMIT_S = 3600


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None if the script never reported
    console: str


def run_in_guest(command, folder):
    """Run a shell command there, with its output on ours. `folder` takes the machine's files."""
    initramfs, disk, console, status = (folder / name for name in ("initramfs", "disk", "console", "status"))
    kernel = kernel_image()
    write_initramfs(initramfs, _SCRIPT.format(command=command))
    disk.touch()
    os.truncate(disk, _DISK_BYTES)
    run("/sbin/mkfs.ext4", "-q", "-O", "^has_journal", disk)

    kvm = _kvm_works(kernel)
    say(f"Booting with {'KVM' if kvm else 'software emulation, as KVM does not work here'}")
    machine = [
        *(*_BARE, *(_KVM if kvm else _EMULATION), "-m", str(_MEMORY_MIB)),
        *(
            "-kernel",
            kernel,
            "-initrd",
            initramfs.name,
            "-append",
            _KERNEL_OPTIONS if kvm else _EMULATED_KERNEL_OPTIONS,
        ),
        *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
        *("-drive", f"file={disk.name},format=raw,if=virtio,cache=unsafe"),
        *("-serial", f"file:{console.name}", "-serial", "stdio", "-serial", f"file:{status.name}"),
    ]
    try:
        code = subprocess.run(machine, cwd=folder, stdin=subprocess.DEVNULL, timeout=_TIME_LIMIT_S).returncode
    except subprocess.TimeoutExpired:
        say(f"Stopped the guest after {_TIME_LIMIT_S // 60} minutes")
    else:
        if code != 0:
            raise BedError(f"{QEMU} exited with code {code}")
    reported = status.read_text().strip()
    return Outcome(int(reported) if reported.isdigit() else None, console.read_text(errors="replace"))


def _kvm_works(kernel):
    """In a virtual machine /dev/kvm may open and yet run nothing, so see whether a kernel boots to its end."""
    try:
        trial = [*_BARE, *_KVM, "-m", 512, "-kernel", kernel, "-append", _KERNEL_OPTIONS, "-serial", "stdio"]
        return "Unable to mount root fs" in run(*trial, check=False, timeout=_KVM_TRIAL_S).stdout
    except subprocess.TimeoutExpired:
        return False
