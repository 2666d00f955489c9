"""Runs under the machine's Python, which has PyTorch, and hands over to the pack's, which has BCC."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.gpucheck.pack import PACK, VARIABLES, environment

# Looked for rather than asked of the driver, whose start-up would make device nodes on a machine without a GPU.
_SIGNS_OF_A_GPU = ("dev/nvidia[0-9]*", "proc/driver/nvidia/gpus/*", "dev/dxg")


def why_not(root=Path("/"), pack=PACK):
    if not any(any(root.glob(sign)) for sign in _SIGNS_OF_A_GPU):
        return "this machine has no NVIDIA GPU, so nothing was checked\nRun this where nvidia-smi lists one."
    if not pack.exists():
        return f"{pack} is missing\nRun `make gpu-check-pack` on a machine with a network, and copy it here."
    return None


def run_packed(pack=PACK):
    # Beside the pack, since /tmp may forbid running programs.
    with tempfile.TemporaryDirectory(dir=pack.parent) as name:
        folder = Path(name)
        python = str(folder / "bin" / "python3")
        packed = {**os.environ, **environment(folder)}
        try:
            with tarfile.open(pack) as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)
                archive.extractall(folder)
            subprocess.run([python, "-c", "import bcc, msgspec"], env=packed, check=True)
        except (OSError, EOFError, tarfile.TarError, subprocess.CalledProcessError) as error:
            return (
                f"error: {pack} cannot be used here: {error}\n"
                "Make it again, on a machine of this architecture whose glibc is no newer than this one's."
            )
        own = json.dumps({name: os.environ[name] for name in VARIABLES if name in os.environ})
        return subprocess.run([python, "-sm", "tests.gpucheck.run", sys.executable, own], env=packed).returncode


if __name__ == "__main__":
    sys.exit(f"error: {reason}" if (reason := why_not()) else run_packed())
