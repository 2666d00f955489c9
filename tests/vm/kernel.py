"""Debian bookworm's kernel, unpacked into the cache, and the initramfs that leads it to this machine's files."""

import re
import shutil
import tempfile
from pathlib import Path

from tests.bed.host import CACHE, locked, run, say

SERIES = "6.1"

_UNPACKED = CACHE / f"linux-{SERIES}"
_MODULES = ("virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "overlay", "crc32c_generic", "ext4")


def kernel_image():
    with locked(CACHE / "linux.lock"):
        if not _UNPACKED.exists():
            _unpack()
    return _UNPACKED / "vmlinuz"


def _unpack():
    """mmdebstrap finds bookworm's packages whatever release this machine runs, and checks their signatures."""
    say(f"Unpacking Debian bookworm's Linux {SERIES} into {_UNPACKED}")
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        packages, kept = Path(scratch, "packages"), Path(scratch, "kept")
        options = ["--variant=extract", "--include=linux-image-amd64,busybox-static"]
        run("unshare", "--mount", "mmdebstrap", *options, '--aptopt=Acquire::Languages "none"', "bookworm", packages)
        (kept / "modules").mkdir(parents=True)
        shutil.copy(next(packages.glob("boot/vmlinuz-*")), kept / "vmlinuz")
        shutil.copy(next(packages.rglob("bin/busybox")), kept)
        for position, module in enumerate(_in_load_order(packages)):
            shutil.copy(module, kept / f"modules/{position:02}-{module.name}")
        kept.rename(_UNPACKED)


def _in_load_order(packages):
    files = {file.stem.replace("-", "_"): file for file in packages.rglob("*.ko")}

    def with_dependencies(name):
        file = files[name.replace("-", "_")]
        for dependency in re.search(rb"\0depends=([^\0]*)", file.read_bytes())[1].decode().split(","):
            if dependency:
                yield from with_dependencies(dependency)
        yield file

    return list(dict.fromkeys(file for name in _MODULES for file in with_dependencies(name)))


def write_initramfs(archive, script):
    """`script` is what the guest's shell runs as PID 1, once this machine's files are its root."""
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        shutil.copytree(_UNPACKED / "modules", tree / "modules")
        shutil.copy(_UNPACKED / "busybox", tree)
        shutil.copy(Path(__file__).with_name("init.sh"), tree / "init")
        (tree / "init").chmod(0o755)
        (tree / "script").write_text(script)
        names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
        run(tree / "busybox", "cpio", "-o", "-H", "newc", "-F", archive, input=names, cwd=tree)
