"""The archive that krew installs: a launcher, a private Python with the plugin in it, and the licences."""

import os
import platform
import re
import shutil
import sys
import tarfile
import tempfile
from importlib.metadata import distributions
from pathlib import Path

from release.programs import ROOT, ReleaseError, build_wheel, run, say
from release.runtime import PACKAGES, copy_runtime, fetch_python

LAUNCHER = "kubectl-gpu_debug"

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}
# Left to itself, pip would choose wheels that need a system as new as the one that builds.
_OLDEST_SYSTEMS = {"linux": ("manylinux2014", "manylinux_2_28"), "darwin": ("macosx_11_0",)}
_LICENCE_FILE = re.compile(r"licen[cs]e|copying|notice|authors", re.IGNORECASE)


def archive_name(system: str, architecture: str) -> str:
    return f"kubectl-gpu-debug_{system}_{architecture}.tar.gz"


def this_platform() -> tuple[str, str]:
    if sys.platform not in _OLDEST_SYSTEMS or platform.machine() not in _ARCHITECTURES:
        raise ReleaseError(f"there is no archive for {sys.platform} on {platform.machine()}\nInstall with pip instead.")
    return sys.platform, _ARCHITECTURES[platform.machine()]


def build_archive(folder: Path) -> Path:
    archive = folder / archive_name(*this_platform())
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        prefix, tree = Path(scratch, "conda"), Path(scratch, "tree")
        whole_python = fetch_python(prefix)
        python = copy_runtime(prefix, tree / "python", tree / "licenses")
        say("Installing the plugin into that Python with pip")
        _install_plugin(whole_python, build_wheel(Path(scratch, "wheel")), tree / "python")
        _copy_licences(tree / "python" / PACKAGES, tree / "licenses")
        shutil.copy(ROOT / "LICENSE", tree)
        shutil.copy(Path(__file__).with_name("launcher.sh"), tree / LAUNCHER)
        (tree / LAUNCHER).chmod(0o755)
        say(f"Packing {archive.name}")
        _compile(python, tree)
        run(tree / LAUNCHER, "--version")
        _pack(tree, archive)
    return archive


def _install_plugin(python: Path, wheel: Path, runtime: Path) -> None:
    packages = runtime / PACKAGES
    systems = (f"--platform={system}_{platform.machine()}" for system in _OLDEST_SYSTEMS[sys.platform])
    run(python, "-Im", "pip", "install", "--no-compile", "--only-binary=:all:", *systems, "--target", packages, wheel)
    if sys.platform == "linux":
        shutil.move(packages / "bin/py-spy", runtime / "bin")
    shutil.rmtree(packages / "bin")
    # A second copy of the whole client, for asyncio.
    shutil.rmtree(packages / "kubernetes/aio", ignore_errors=True)
    for origin in packages.glob("*.dist-info/direct_url.json"):
        origin.unlink()


def _copy_licences(packages: Path, licences: Path) -> None:
    for distribution in distributions(path=[str(packages)]):
        folder = licences / f"{distribution.name}-{distribution.version}"
        folder.mkdir()
        own_files = [file for file in distribution.files or () if file.parts[0].endswith(".dist-info")]
        texts = [file for file in own_files if _LICENCE_FILE.search("/".join(file.parts[1:]))]
        # Some wheels state their licence only in their metadata.
        for file in texts or [file for file in own_files if file.name == "METADATA"]:
            shutil.copy(str(file.locate()), folder / "-".join(file.parts[1:]).removeprefix("licenses-"))


def _compile(python: Path, tree: Path) -> None:
    """By hash, as krew does not keep file times. `kubernetes` would double the archive, and few logins import it."""
    options = ("-qf", "--invalidation-mode", "unchecked-hash", "-x", "/site-packages/kubernetes/", "-s", str(tree))
    run(python, "-Bm", "compileall", *options, tree / "python/lib")


def _pack(tree: Path, archive: Path) -> None:
    """Plain files only: krew refuses an archive that holds a link."""
    partial = archive.with_suffix(".partial")
    with tarfile.open(partial, "w:gz", compresslevel=6) as packed:
        for file in sorted(path for path in tree.rglob("*") if path.is_file()):
            entry = tarfile.TarInfo(str(file.relative_to(tree)))
            entry.size, entry.mtime = file.stat().st_size, int(file.stat().st_mtime)
            entry.mode = 0o755 if os.access(file, os.X_OK) else 0o644
            with file.open("rb") as content:
                packed.addfile(entry, content)
    partial.replace(archive)
