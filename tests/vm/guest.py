"""Runs inside the virtual machine: makes sure that it is the promised one, then becomes pytest."""

import os
import platform
import sys
from pathlib import Path

from tests.bed import cgroups
from tests.bed.host import say
from tests.vm.kernel import SERIES


def main():
    v2_alone = cgroups.is_v2() and len(Path("/proc/self/cgroup").read_text().splitlines()) == 1
    say(f"The guest runs Linux {platform.release()} ({platform.version()}) with cgroup {'v2' if v2_alone else 'v1'}")
    if not (v2_alone and platform.release().startswith(f"{SERIES}.")):
        sys.exit(f"error: it should run Linux {SERIES} with cgroup v2 alone")
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]])


if __name__ == "__main__":
    main()
