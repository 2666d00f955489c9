"""An agent on this machine, over pipes."""

import logging
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from kubectl_gpudebug.errors import GpuDebugError

_EXIT_WAIT_S = 15.0
_DIAGNOSTICS_BYTES = 2000

_log = logging.getLogger(__name__)


def start_local_agent() -> "PipeChannel":
    if sys.platform != "linux":
        raise GpuDebugError("--pid traces a process on this machine, which needs Linux", "Name a pod instead.")
    if os.geteuid() != 0:
        raise GpuDebugError("--pid loads BPF programs, which needs root", "Run the same command with sudo.")
    # -P: as root, never import from the current directory.
    return PipeChannel([sys.executable, "-P", "-m", "kubectl_gpudebug.agent"])


class PipeChannel:
    def __init__(self, command: Sequence[str]) -> None:
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the channel)
        # A session of its own keeps Ctrl-C for the client, which then ends the trace in order.
        self._agent = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            bufsize=0,
            start_new_session=True,
        )
        _log.debug("started a local agent, PID %d", self._agent.pid)
        assert self._agent.stdin
        assert self._agent.stdout
        self._input, self._output = self._agent.stdin, self._agent.stdout

    @property
    def pid(self) -> int:
        return self._agent.pid

    def read(self, timeout_s: float) -> bytes | None:
        if not select.select([self._output], [], [], timeout_s)[0]:
            return None
        return self._output.read(1 << 20)

    def write(self, data: bytes) -> None:
        if self._input.closed:
            raise BrokenPipeError
        self._input.write(data)

    def close(self) -> None:
        self._input.close()
        self._output.close()
        self._wait()
        self._stderr.close()

    def diagnostics(self) -> str:
        code = self._wait()
        self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - _DIAGNOSTICS_BYTES))
        said = self._stderr.read().decode(errors="replace").strip()
        ended = f"the agent was killed by signal {-code}" if code < 0 else f"the agent exited with code {code}"
        return f"{ended}\n{said}".strip()

    def _wait(self) -> int:
        try:
            return self._agent.wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            self._agent.kill()
            return self._agent.wait()
