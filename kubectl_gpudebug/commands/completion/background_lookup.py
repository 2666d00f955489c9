"""A lookup that cannot hang the shell, write on its line or ask a question: a child process, ended when it is late."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable
from typing import NoReturn


def unattended(lookup: Callable[[], list[str]], patience_s: float) -> list[str]:
    """Nothing if it fails or is late. In a session of its own, where a credential plugin finds no terminal."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        _answer(lookup, writing)
    os.close(writing)
    deadline_s = time.monotonic() + patience_s
    answer = b""
    try:
        while select.select([reading], [], [], max(0, deadline_s - time.monotonic()))[0]:
            if not (chunk := os.read(reading, 1 << 16)):
                return answer.decode().split("\0")[:-1]
            answer += chunk
        return []
    finally:
        os.close(reading)
        os.kill(child, signal.SIGKILL)
        with contextlib.suppress(OSError):
            os.killpg(child, signal.SIGTERM)
        os.waitpid(child, 0)


def _answer(lookup: Callable[[], list[str]], writing: int) -> NoReturn:
    try:
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        with open(writing, "wb") as pipe:
            pipe.write("".join(f"{name}\0" for name in lookup() if "\0" not in name).encode())
    finally:
        os._exit(0)
