"""The archive's private Python: conda-forge's, cut down to what the plugin can use.

It finds its libraries by relative path, so it needs no LD_LIBRARY_PATH, and it is a real interpreter, so the plugin
starts its own children and reads its own files as it does in a virtual environment.
"""

import json
import shutil
import sys
from pathlib import Path

from release.programs import ReleaseError, install_from_conda_forge, run

VERSION = "3.13"
STANDARD_LIBRARY = Path(f"lib/python{VERSION}")
PACKAGES = STANDARD_LIBRARY / "site-packages"

# OpenSSL loads its configuration, and so code, from the prefix that it was installed for. Nobody can create this one.
_UNCLAIMABLE_PREFIX = "/dev/null"
_UNUSED = shutil.ignore_patterns(
    *("__pycache__", "site-packages", "config-*", "test", "ensurepip", "venv", "idlelib", "tkinter", "turtle*"),
    *("pydoc_data", "_pyrepl", "sqlite3", "curses", "dbm", "_sqlite3.*", "_curses*", "_dbm.*", "_gdbm.*"),
    *("_tkinter.*", "readline.*", "_test*", "_xxtest*", "xx*", "_ctypes_test.*"),
)
# With this file beside it, Python ignores PYTHONPATH, PYTHONHOME, the user's packages and the current directory.
_SEARCH_PATH = f"../{STANDARD_LIBRARY}\n../{STANDARD_LIBRARY}/lib-dynload\n../{PACKAGES}\n"


def fetch_python(prefix: Path) -> Path:
    """Returns the whole interpreter, which has pip."""
    install_from_conda_forge(prefix, f"python={VERSION}", "pip", options=("--relocate-prefix", _UNCLAIMABLE_PREFIX))
    return prefix / f"bin/python{VERSION}"


def copy_runtime(prefix: Path, runtime: Path, licences: Path) -> Path:
    """Returns the copy's interpreter."""
    shutil.copytree(prefix / STANDARD_LIBRARY, runtime / STANDARD_LIBRARY, ignore=_UNUSED)
    _teach_ssl_the_system_authorities(runtime / STANDARD_LIBRARY / "ssl.py")
    python = runtime / "bin/python3"
    python.parent.mkdir()
    shutil.copy(prefix / f"bin/python{VERSION}", python)
    python.with_name("python3._pth").write_text(_SEARCH_PATH)
    binaries = [python, *(runtime / STANDARD_LIBRARY).rglob("*.so")]
    libraries = _libraries_named_by(binaries, prefix / "lib")
    for library in libraries:
        shutil.copy(library, runtime / "lib")
    if sys.platform == "linux" and shutil.which("strip"):  # on macOS it would break the signatures
        run("strip", "--strip-debug", *binaries)
    _copy_licences(prefix, {f"bin/python{VERSION}", *(f"lib/{library.name}" for library in libraries)}, licences)
    return python


def _teach_ssl_the_system_authorities(module: Path) -> None:
    with module.open("a") as file:
        file.write(Path(__file__).with_name("ssl_addition.py.txt").read_text())


def _libraries_named_by(binaries: list[Path], folder: Path) -> set[Path]:
    """ELF and Mach-O both hold the name of each library that they need as a C string."""
    candidates = {path for pattern in ("*.so.*", "*.dylib") for path in folder.glob(pattern)}
    candidates -= set(folder.glob("libpython*"))  # the interpreter is linked statically, and only mentions it
    needed: set[Path] = set()
    unread = list(binaries)
    while unread:
        content = unread.pop().read_bytes()
        found = {path for path in candidates - needed if f"{path.name}\0".encode() in content}
        needed |= found
        unread += found
    return needed


def _copy_licences(prefix: Path, files: set[str], licences: Path) -> None:
    for record in (prefix / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if files.intersection(package["files"]):
            texts = Path(package["extracted_package_dir"], "info/licenses")
            if not texts.is_dir():
                raise ReleaseError(f"{package['name']} would be shipped, but its package holds no licence")
            shutil.copytree(texts, licences / f"{package['name']}-{package['version']}")
