"""Runs the programs that a build needs, and installs those that come from conda-forge."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


class ReleaseError(Exception):
    """The message says what failed, and what to do about it."""


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def run(*command: str | Path) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        output = f"{done.stdout[-4000:]}{done.stderr[-4000:]}"
        raise ReleaseError(f"`{shlex.join(map(str, command))}` exited with code {done.returncode}\n{output}")


def why_no_micromamba() -> str | None:
    return None if shutil.which("micromamba") else "micromamba is not installed"


def install_from_conda_forge(prefix: Path, *packages: str, options: tuple[str, ...] = ()) -> None:
    if reason := why_no_micromamba():
        raise ReleaseError(f"{reason}, and {' '.join(packages)} must come from conda-forge\nInstall micromamba first.")
    say(f"Installing with micromamba: {' '.join(packages)}")
    channel = ("--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "--yes", "--prefix", prefix, *channel, *options, *packages)


def build_wheel(folder: Path) -> Path:
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel
