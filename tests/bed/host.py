"""What every part of the bed needs from this machine: folders, commands, locks and waiting."""

import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubectl-gpu-debug" / "bed"


class BedError(Exception):
    """The test bed could not do what was asked; the message says why."""


def say(message):
    print(f"==> {message}", file=sys.stderr, flush=True)


def run(*command, check=True, **options):
    """Run a command to its end, keeping its output as text. A failure raises BedError with that output."""
    words = [str(word) for word in command]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", **options)
    if check and done.returncode != 0:
        output = f"{done.stdout[-4000:]}{done.stderr[-4000:]}"
        raise BedError(f"`{shlex.join(words)}` exited with code {done.returncode}\n{output}")
    return done


@contextmanager
def locked(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def wait_for(condition, what, timeout_s=120.0, interval_s=0.2):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise BedError(f"waited {timeout_s:g} s in vain for {what}")
        time.sleep(interval_s)
    return value


def fingerprint(*paths):
    """A short digest of the names and contents of these files and folders, wherever they lie."""
    digest = hashlib.sha256()
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file() and "__pycache__" not in file.parts:
                digest.update(f"{file.relative_to(path.parent)}\0".encode())
                digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:16]
