"""Finds BCC, and has it compile the probes."""

import ctypes
import importlib.machinery
import importlib.util
import os
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

from kubectl_gpudebug.errors import GpuDebugError

_HERE = Path(__file__).parent
_SOURCES = ("maps.h", "arguments.h", "tallies.h", "trace.c")  # joined, as BCC rewrites map calls in one file only
_SYSTEM_PYTHON = "/usr/bin/python3"
# BCC optimises the module itself, so clang need not do so first.
_FLAGS = ("-w", "-Xclang", "-disable-llvm-passes")
_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000


def import_bcc() -> ModuleType:
    """BCC comes from the distribution, so a virtual environment lacks it. It is pure Python, so borrow it."""
    ask = "import importlib.util as u; print(u.find_spec('bcc').submodule_search_locations[0])"
    try:
        if os.path.realpath(sys.executable) == os.path.realpath(_SYSTEM_PYTHON) and importlib.util.find_spec("bcc"):
            return importlib.import_module("bcc")
        found = subprocess.run([_SYSTEM_PYTHON, "-Ic", ask], capture_output=True, text=True, check=True).stdout
        spec = importlib.machinery.PathFinder.find_spec("bcc", [os.path.dirname(found.strip())])
        if spec is None or spec.loader is None:
            raise ImportError(found)
        module = sys.modules["bcc"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except (ImportError, OSError, subprocess.CalledProcessError) as error:
        raise GpuDebugError(
            "BCC is not installed on this machine",
            "Install your distribution's package: python3-bpfcc (Debian, Ubuntu) or python3-bcc (Fedora, RHEL).",
            reason="bpf",
        ) from error
    return module


def compile_probes(bcc: ModuleType, constants: Mapping[str, int]) -> Any:
    """A `bcc.BPF`, with its maps made and no program loaded yet."""
    os.environ["BCC_KERNEL_SOURCE"] = str(_HERE / "kernel")
    text = "\n".join((_HERE / name).read_text() for name in _SOURCES)
    flags = [*(f"-D{name}={value}ULL" for name, value in constants.items()), *_FLAGS]
    with ThreadPoolExecutor(1, initializer=_hide_kernel_symbols) as thread:
        return thread.submit(bcc.BPF, text=text.encode(), cflags=flags).result()


def _hide_kernel_symbols() -> None:
    """For this thread alone. BCC would parse all of them several times over, to choose helpers that we do not use."""
    libc = ctypes.CDLL(None)
    private = ctypes.c_ulong(_MS_REC | _MS_PRIVATE)
    if libc.unshare(_CLONE_NEWNS) == 0 and libc.mount(None, b"/", None, private, None) == 0:
        libc.mount(b"/dev/null", b"/proc/kallsyms", None, ctypes.c_ulong(_MS_BIND), None)
