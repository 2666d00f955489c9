"""The agent's end of the NVML child."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

import kubectl_gpudebug
from kubectl_gpudebug.agent.nvml.library import Library
from kubectl_gpudebug.agent.nvml.messages import Claim, DeviceNode, Failure, Round, Setup, encode_line
from kubectl_gpudebug.agent.nvml.report_checks import BadReportError, ReportChecks
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid

_EXIT_WAIT_S = 2.0  # a process cannot be killed while it is stuck inside the driver
_TRY_NVIDIA_SMI = "See whether nvidia-smi works in the target's container."
_NEXT_STEPS: dict[int | None, str] = {
    4: "Check that the container was given a GPU, and may open /dev/nvidiactl.",
    9: "Check that the nvidia kernel module is loaded, and that the container was given a GPU.",
    15: "Drain the node and reset the GPU.",
    17: "Check that the container was given a GPU, and may open /dev/nvidiactl.",
    18: "The node's driver has changed since this library was put there; restart the pod or the node.",
}


@dataclass(frozen=True)
class TimeLimits:
    start_s: float = 30.0  # without persistence mode, nvmlInit wakes each GPU in turn
    round_s: float = 10.0


class NvmlProcess:
    """Make it on a thread that outlives it: the kernel kills the child when that thread ends."""

    def __init__(self, library: Library, devices: tuple[DeviceNode, ...], limits: TimeLimits) -> None:
        self._path = library.path
        self._limits = limits
        self._checks = ReportChecks()
        self.starting = True  # until its first round of readings
        self._heard_at = time.monotonic()
        setup = msgspec.json.encode(Setup(os.getpid(), library.descriptor, devices))
        self._child = subprocess.Popen(
            [sys.executable, "-BPS", "-m", "kubectl_gpudebug.agent.nvml.child", setup],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            pass_fds=[library.descriptor],
            cwd="/",
            env=_environment(),
            start_new_session=True,
        )
        assert self._child.stdin
        assert self._child.stdout
        self._claims, self._reports = self._child.stdin, self._child.stdout
        os.set_blocking(self._claims.fileno(), False)
        os.set_blocking(self._reports.fileno(), False)

    def fileno(self) -> int:
        return self._reports.fileno()

    @property
    def running(self) -> bool:
        """Even after `close`, if it is stuck inside the driver."""
        return self._child.poll() is None

    @property
    def _limit_s(self) -> float:
        return self._limits.start_s if self.starting else self._limits.round_s

    def seconds_left(self) -> float:
        return max(0.0, self._heard_at + self._limit_s - time.monotonic())

    def send(self, claim: Claim) -> None:
        with contextlib.suppress(OSError):  # a child that is dead or not reading is noticed by `receive`
            self._claims.write(encode_line(claim))

    def receive(self) -> Iterator[Gpu | GpuSample | Xid | Round]:
        """What has come, without waiting. Raises GpuDebugError once the child is of no more use."""
        chunk = self._reports.read(1 << 16)
        if chunk == b"":
            raise GpuDebugError(f"the process that ran {self._path} {self._describe_exit()}", _TRY_NVIDIA_SMI)
        try:
            for report in self._checks.feed(chunk or b""):
                if isinstance(report, Failure):
                    next_step = _NEXT_STEPS.get(report.nvml_code, _TRY_NVIDIA_SMI)
                    raise GpuDebugError(f"{self._path} could not be used ({report.text})", next_step)
                if isinstance(report, Round):
                    self._heard_at, self.starting = time.monotonic(), False
                yield report
        except BadReportError as error:
            raise GpuDebugError(f"{self._path} was stopped for sending {error}", "Check where it came from.") from None
        if not self.seconds_left():
            raise GpuDebugError(
                f"{self._path} gave no answer for {self._limit_s:g} s",
                "The driver may be stuck: look for Xid errors in the node's kernel log.",
            )

    def close(self) -> None:
        self._child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(_EXIT_WAIT_S)
        self._claims.close()
        self._reports.close()

    def _describe_exit(self) -> str:
        try:
            code = self._child.wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            return "closed its output"
        return f"died ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"


def _environment() -> dict[str, str]:
    """Only what Python needs to start: ours may hold the user's credentials."""
    search_path = [str(Path(kubectl_gpudebug.__file__).parents[1]), *filter(os.path.isabs, sys.path)]
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    return kept | {"PYTHONPATH": os.pathsep.join(search_path)}
