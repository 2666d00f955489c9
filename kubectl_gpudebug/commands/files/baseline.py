"""The baseline as YAML."""

import re
from pathlib import Path

import msgspec
import yaml

from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.security import Baseline
from kubectl_gpudebug.text.units import throughput
from kubectl_gpudebug.yaml_file import MAX_CHARACTERS, read_yaml

VERSION = 1

_RATE = re.compile(r"(\d{1,18}(?:\.\d+)?(?:e\+?\d{1,2})?)\s*(?:([kKMGTP])(i?))?B?(?:\s*/\s*s)?")
_HEADER = """\
# What this workload is expected to do, for kubectl gpu-debug --baseline. It is meant to be edited.
# In a name, * stands for any text and ? for any character; \\* is a star itself. Write patterns in 'single quotes'.
# A section or a rate that you remove is not checked.
"""
_COMMENTS = {
    "programs": "Executables that may call CUDA.",
    "transfers": "Mean rates. Ten times as much is a departure.",
    "kernels": "Libraries choose kernels by shape and by GPU, so patterns such as '*gemm*' last longer than names.",
}


class _Version:
    def __init__(self, text: str) -> None:
        if text not in (f"{VERSION}", f"{VERSION}.0"):
            raise ValueError(f"This release reads version {VERSION}. For a later one, upgrade gpu-debug.")


class _Rate:
    def __init__(self, text: str) -> None:
        if not (match := _RATE.fullmatch(text.strip())):
            raise ValueError("Write bytes a second, such as 0, 500 KiB/s, 1.5 GiB/s or 20 MB/s.")
        number, prefix, binary = match.groups()
        power = "KMGTP".index(prefix.upper()) + 1 if prefix else 0
        self.bytes_per_s: float = float(number) * (1024 if binary else 1000) ** power


class _Transfers(msgspec.Struct):
    HtoD: _Rate | None = None
    DtoH: _Rate | None = None
    DtoD: _Rate | None = None
    PtoP: _Rate | None = None
    network_sent: _Rate | None = None


class _File(msgspec.Struct):
    version: _Version
    programs: tuple[str, ...] | None = None
    transfers: _Transfers | None = None
    kernels: tuple[str, ...] | None = None


def read_baseline(path: Path) -> Baseline:
    file = read_yaml(path, _File, "a baseline")
    rates = msgspec.structs.asdict(file.transfers or _Transfers())
    known = tuple((kind, rate.bytes_per_s) for kind, rate in rates.items() if rate)
    if file.kernels is None and file.programs is None and not known:
        raise GpuDebugError(f"{path} has nothing to check", "Give it kernels, programs or transfers.")
    return Baseline(file.kernels, file.programs, known)


def baseline_text(baseline: Baseline) -> str:
    """In ASCII, so that no name can steer the terminal or the editor that shows it."""
    sections = {
        "programs": baseline.programs,
        "transfers": {kind: throughput(rate) for kind, rate in baseline.bytes_per_s},
        "kernels": baseline.kernels,
    }
    text = f"{_HEADER}version: {VERSION}\n"
    for key, content in sections.items():
        if content is not None:
            text += f"\n# {_COMMENTS[key]}\n{yaml.safe_dump({key: content}, sort_keys=False, width=MAX_CHARACTERS)}"
    if len(text) > MAX_CHARACTERS:
        raise GpuDebugError(
            f"no baseline was saved, because the kernels' names take over {MAX_CHARACTERS >> 20} MiB",
            "Write one with patterns instead, such as:\n  version: 1\n  kernels: ['at::native::*', '*gemm*']",
        )
    return text
