"""Packs this Python, BCC and the agent's dependencies for a machine with no network.

Our own code is not in the pack, so one pack serves while the code changes. Nor is glibc: the other machine's NVML is
loaded into the packed Python, and needs the glibc that it was installed with.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tests.bed.host import ROOT, BedError, run, say
from tests.bed.tools import INSTALLED_PACKAGES, install_packages

PACK = ROOT / "build" / "gpu-check.tar.xz"
MOST_BYTES = 60_000_000
# Our Python must not see the machine's values of these, nor the machine's Python ours.
VARIABLES = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME")

# The second is several times slower, and is for a system whose LLVM is too large for the first.
_XZ_SETTINGS = ("preset=2,dict=16MiB,lc=4", "preset=8,lc=4")
_GLIBC = re.compile(r"ld-linux.*|lib(c|m|dl|pthread|rt|util|resolv)\.so\.\d+")
_UNUSED = shutil.ignore_patterns(
    *("__pycache__", "*-packages", "sitecustomize.py", "config-*", "test", "ensurepip", "idlelib", "lib2to3"),
    *("tkinter", "turtledemo", "pydoc_data", "_test*", "_tkinter*", "_ssl*", "_hashlib*", "_sqlite3*", "_curses*"),
    *("_dbm*", "_gdbm*", "_crypt*", "readline*", "nis.*"),
)


def environment(folder):
    """What the Python in an unpacked pack needs."""
    values = folder / "lib", os.pathsep.join(map(str, (ROOT, folder / "site"))), folder
    return dict(zip(VARIABLES, map(str, values), strict=True))


def gather(folder):
    """Fills `folder` with what the pack holds."""
    python, libraries, site = folder / "bin" / "python3", folder / "lib", folder / "site"
    python.parent.mkdir(parents=True)
    shutil.copy(os.path.realpath(sys.executable), python)
    stdlib = Path(sysconfig.get_path("stdlib"))
    shutil.copytree(stdlib, folder / sys.platlibdir / stdlib.name, ignore=_UNUSED)
    shutil.copytree(INSTALLED_PACKAGES["python3-bpfcc"], site / "bcc", ignore=_UNUSED)
    shutil.copytree(Path(importlib.util.find_spec("msgspec").origin).parent, site / "msgspec", ignore=_UNUSED)
    shutil.copy(importlib.util.find_spec("pynvml").origin, site)

    libbcc = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "libbcc.so.0")
    modules = list(folder.rglob("*.so"))
    needed = dict(re.findall(r"(\S+) => (/\S+)", run("ldd", sys.executable, libbcc, *modules).stdout))
    libraries.mkdir(exist_ok=True)
    for name, path in (needed | {libbcc.name: libbcc}).items():
        if not _GLIBC.fullmatch(Path(name).name):
            shutil.copy(path, libraries / Path(name).name)
    run("strip", "--strip-debug", *modules, *libraries.glob("libpython*"))


def write(pack):
    partial = pack.with_suffix(".partial")
    pack.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        gather(Path(folder))
        for settings in _XZ_SETTINGS:
            xz = f"xz --threads=0 --x86 --lzma2={settings}"
            run("tar", "--create", "--use-compress-program", xz, "--file", partial, "--directory", folder, ".")
            if (size_bytes := partial.stat().st_size) < MOST_BYTES:
                partial.replace(pack)
                return size_bytes
    raise BedError(f"{partial} came to {size_bytes / 1e6:.1f} MB, and the limit is {MOST_BYTES / 1e6:g} MB")


def main():
    try:
        install_packages({"python3-bpfcc": INSTALLED_PACKAGES["python3-bpfcc"], "binutils": "strip", "xz-utils": "xz"})
        say("Packing Python, BCC and the agent's dependencies")
        size_bytes = write(PACK)
    except (BedError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")
    libc = os.confstr("CS_GNU_LIBC_VERSION")
    say(f"{PACK.relative_to(ROOT)}: {size_bytes / 1e6:.1f} MB, for {os.uname().machine} with {libc} or newer")


if __name__ == "__main__":
    main()
