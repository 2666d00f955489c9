"""Compiles the simulator into build/gpusim. `python -m tests.gpusim.build` prints that directory."""

import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.gpusim import nvidia
from tests.gpusim.locking import locked

HERE = Path(__file__).resolve().parent
OUTPUT = HERE.parents[1] / "build" / "gpusim"
DRIVER_VERSION = "595.45.04"

FLAGS = (
    *("-std=gnu11", "-O2", "-Wall", "-Wno-deprecated-declarations", "-D_GNU_SOURCE", "-pthread"),
    *("-fvisibility=hidden", "-fno-strict-aliasing", f'-DDRIVER_VERSION="{DRIVER_VERSION}"'),
)


@dataclass(frozen=True)
class Binary:
    path: str
    sources: tuple[str, ...]
    soname: str | None = None
    flags: tuple[str, ...] = ()


DRIVER = ("driver/*.c", "entry.c")
# The driver and the runtime are stripped, as NVIDIA's are.
FIRST = (
    Binary(f"driver/libcuda.so.{DRIVER_VERSION}", DRIVER, "libcuda.so.1", ("-s",)),
    Binary("lib/libgpusim-model.so", DRIVER, "libgpusim-model.so", ("-s", "-DNO_ENTRY_SYMBOLS")),
    Binary(f"driver/libnvidia-ml.so.{DRIVER_VERSION}", ("nvml/*.c",), "libnvidia-ml.so.1"),
    Binary("lib/libcudart.so.13", ("runtime/*.c", "entry.c"), "libcudart.so.13", ("-s", "-Wl,--default-symver")),
    Binary("lib/libkernels.so", ("host_stubs.c",), "libkernels.so"),
    Binary("bin/launch-loop", ("launch_loop.c",)),
)
NEEDING_DRIVER = (
    Binary("lib/libnccl.so.2", ("nccl.c", "entry.c"), "libnccl.so.2", (f"-L{OUTPUT}/driver", "-l:libcuda.so.1")),
)


def build() -> Path:
    """Brings driver/, lib/, bin/ and scenarios/ up to date. Files are replaced, so running workloads keep theirs."""
    with locked(OUTPUT):
        stamp, digest = OUTPUT / "sources.sha256", _digest()
        if not stamp.exists() or stamp.read_text() != digest:
            stamp.unlink(missing_ok=True)
            for stage in (FIRST, NEEDING_DRIVER):
                with ThreadPoolExecutor(os.cpu_count()) as pool:
                    list(pool.map(_compile, stage))
            stamp.write_text(digest)
        _copy_scenarios()
    return OUTPUT


def _digest() -> str:
    sources = [Path(__file__), *sorted((HERE / "src").rglob("*.[ch]"))]
    return hashlib.sha256(repr(nvidia.HEADER_WHEELS).encode() + b"".join(map(Path.read_bytes, sources))).hexdigest()


def _compile(binary: Binary) -> None:
    target = OUTPUT / binary.path
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}")
    sources = [source for pattern in binary.sources for source in sorted((HERE / "src").glob(pattern))]
    shared = ["-shared", "-fPIC", f"-Wl,-Bsymbolic,-z,defs,-soname,{binary.soname}"] if binary.soname else []
    command = [os.environ.get("CC", "cc"), *FLAGS, *shared, "-isystem", nvidia.headers(), *sources, *binary.flags]
    subprocess.run([*command, "-ldl", "-o", partial], check=True)
    partial.replace(target)
    if binary.soname and not (link := target.with_name(binary.soname)).exists():
        link.symlink_to(target.name)


def _copy_scenarios() -> None:
    for source in (HERE / "scenarios").rglob("*.py"):
        target = OUTPUT / source.relative_to(HERE)
        if not target.exists() or target.read_bytes() != source.read_bytes():
            target.parent.mkdir(parents=True, exist_ok=True)
            partial = target.with_suffix(".partial")
            partial.write_bytes(source.read_bytes())
            partial.replace(target)


if __name__ == "__main__":
    print(build())
