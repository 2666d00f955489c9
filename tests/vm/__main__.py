"""Runs the probe and guard tests on Debian's Linux 6.1 with cgroup v2. Arguments replace the choice of tests."""

import os
import platform
import shlex
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.bed import tools
from tests.bed.host import CACHE, ROOT, BedError, say
from tests.gpusim import nvidia
from tests.gpusim.build import build
from tests.vm.machine import QEMU, run_in_guest

PACKAGES = {"qemu-system-x86": QEMU, "e2fsprogs": "/sbin/mkfs.ext4"} | {
    name: tools.INSTALLED_PACKAGES[name]
    for name in ("debian-archive-keyring", "gcc", "libc6-dev", "mmdebstrap", "python3-bpfcc")
}
# The other files test what does not depend on the kernel, or need a CUDA compiler.
FILES = [f"tests/probes/test_{name}.py" for name in ("calls", "guard", "harm", "init", "nvml", "processes")]
# Before 6.10 "auto" means perf events, so the tests that ask for them by name would only run a second time.
SELECTION = (*FILES, "-m", "not every_function", "-k", "not perf]")
_CONSOLE_LINES = 40


def prepare():
    """Fetch and build here what the tests would, since the guest has no network and is slow."""
    if reason := tools.why_unprivileged():
        raise BedError(f"the virtual machine needs root on Linux: {reason}")
    if platform.machine() != "x86_64":
        raise BedError(f"the guest runs this machine's programs on an x86-64 kernel, and this is {platform.machine()}")
    tools.install_packages(PACKAGES)
    build()
    for branch in nvidia.DRIVER_PACKAGES:
        nvidia.real_driver(branch)


def guest_command(selection):
    inherited = {name: os.environ[name] for name in ("HOME", "XDG_CACHE_HOME") if name in os.environ}
    # With CI=true a skipped test fails.
    variables = inherited | {"PATH": tools.search_path(), "LANG": "C.UTF-8", "TMPDIR": "/scratch", "CI": "true"}
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # the others are slow to import and unused here
    settings = [f"{name}={value}" for name, value in variables.items()]
    tests = [sys.executable, "-m", "tests.vm.guest", "-p", "timeout", "--verbose", *selection]
    return shlex.join(["/usr/bin/env", f"--chdir={ROOT}", *settings, *tests])


def run_tests(selection):
    prepare()
    started_s = time.monotonic()
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="vm-") as folder:
        outcome = run_in_guest(guest_command(selection), Path(folder))
    if outcome.status is None:
        last_words = "\n".join(outcome.console.splitlines()[-_CONSOLE_LINES:])
        raise BedError(f"the guest never reported a result. Its console ends:\n{last_words}")
    say(f"{'Failed' if outcome.status else 'Passed'} after {(time.monotonic() - started_s) / 60:.1f} minutes")
    return outcome.status


def main():
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        return run_tests(sys.argv[1:] or SELECTION)
    except BedError as error:
        return f"error: {error}"
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
