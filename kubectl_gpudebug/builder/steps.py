"""Running one command of a container tool, and saying what its failure means."""

import os
import re
import shlex
import subprocess
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kubectl_gpudebug.errors import GpuDebugError

_KEPT_LINES = 40
_QUOTED_CHARACTERS = 200

Remedies = Sequence[tuple[str, str]]  # a pattern in the output, and the next step; the first that matches wins


@dataclass(frozen=True)
class Steps:
    show: Callable[[str], None]

    def run(self, what: str, command: Sequence[object], remedies: Remedies = ()) -> str:
        """Shows the output as it comes, and returns its end. `what` completes "could not"."""
        words = [str(word) for word in command]
        self.show(f"+ {shlex.join(words)}")
        tail: deque[str] = deque(maxlen=_KEPT_LINES)
        with subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env=os.environ | {"DOCKER_BUILDKIT": "1"},  # Docker's older builder cannot mount a secret
        ) as process:
            try:
                for line in filter(None, map(str.rstrip, process.stdout or ())):
                    self.show(f"  {line}")
                    tail.append(line)
            except BaseException:
                process.terminate()
                raise
        output = "\n".join(tail)
        if process.returncode == 0:
            return output
        said = _end_of(tail[-1]) if tail else f"it exited with code {process.returncode}"
        fitting = (step for pattern, step in (*remedies, _DISK_FULL) if re.search(pattern, output, re.IGNORECASE))
        raise GpuDebugError(f"{words[0]} could not {what}: {said}", next(fitting, "Its output is above."))


def _end_of(line: str) -> str:
    """Builders wrap an error in those of its callers, so the cause comes last."""
    if len(line) <= _QUOTED_CHARACTERS:
        return line
    return "... " + line[-_QUOTED_CHARACTERS:].split(": ", 1)[-1]


_DISK_FULL = ("no space left", "Free about 2 GB where the builder keeps its images, and in the temporary folder.")
