"""Starts the simulator's workloads from a test, and drives them."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from tests.gpusim.build import build
from tests.gpusim.node import environment


class WorkloadError(RuntimeError):
    pass


def scenario_command(name: str, *arguments: object) -> list[str]:
    return [sys.executable, str(build() / "scenarios" / "run.py"), name, *map(str, arguments)]


class Program:
    """A process that has printed `ready`. With no `state` it has the built driver and a GPU that NVML does not see."""

    def __init__(
        self, command: Sequence[object], state: Path | None = None, env: Mapping[str, str] | None = None, **popen: Any
    ) -> None:
        node = environment(state) if state else {"LD_LIBRARY_PATH": str(build() / "driver")}
        self.process = subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, **node, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **popen,
        )
        self.pid = self.process.pid
        if (line := self.process.stdout.readline()) != "ready\n":
            self.close()
            raise WorkloadError(f"{command} printed {line!r} instead of 'ready'")

    def ask(self, line: str) -> dict[str, Any]:
        self.send(line)
        return self.receive()

    def send(self, line: str) -> None:
        print(line, file=self.process.stdin, flush=True)

    def receive(self) -> dict[str, Any]:
        if not (line := self.process.stdout.readline()):
            raise WorkloadError(f"the workload ended with status {self.process.wait()}")
        reply = json.loads(line)
        if "error" in reply:
            raise WorkloadError(reply["error"])
        return reply

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        with suppress(BrokenPipeError):
            self.process.stdin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Commands:
    """The scripted workload's commands; README.md describes them."""

    pid: int

    def ask(self, line: str) -> dict[str, Any]:
        raise NotImplementedError

    def call(self, symbol: str, count: int = 1, **options: object) -> dict[str, Any]:
        """Returns `codes` (how often each came back), `elapsed_ns` and the `stream` handle."""
        reply = self._command("call", symbol, count, **options)
        return {**reply, "codes": {int(code): times for code, times in reply["codes"].items()}}

    def start(self, symbol: str, **options: object) -> None:
        self._command("start", symbol, **options)

    def stop(self) -> None:
        self._command("stop")

    def fail(self, symbol: str, code: int, count: int = 1) -> None:
        self._command("fail", symbol, code, count)

    def load(self, layer: str, path: Path | str = "") -> None:
        self._command("load", layer, path)

    def hold(self, megabytes: int) -> None:
        self._command("hold", megabytes)

    def counts(self) -> dict[str, Any]:
        return self._command("counts")

    def reset(self) -> None:
        self._command("reset")

    def fork(self) -> "Child":
        return Child(self, self._command("fork")["pid"])

    def initialise(self) -> None:
        """Calls cuInit, as a fork must before it uses CUDA."""
        self._command("initialise")

    def exit(self) -> None:
        self._command("exit")

    def _command(self, *positional: object, **named: object) -> dict[str, Any]:
        def word(value: object) -> str:
            return quote(",".join(map(str, value)) if isinstance(value, tuple) else str(value))

        return self.ask(" ".join([*map(word, positional), *(f"{key}={word(value)}" for key, value in named.items())]))


class Child(Commands):
    def __init__(self, parent: Commands, pid: int) -> None:
        self._parent, self.pid = parent, pid

    def ask(self, line: str) -> dict[str, Any]:
        return self._parent.ask(f"to {self.pid} {line}")


class Workload(Program, Commands):
    """The scripted workload. `load` holds "driver", "runtime", "nccl" or "none", each with an optional "=PATH".

    `command` replaces the local process, as with `kubectl exec -i ... run.py scripted --connect FIFO`. `pid` is the
    workload's own, in its namespace.
    """

    def __init__(
        self,
        state: Path | None = None,
        load: Sequence[str] = ("driver",),
        env: Mapping[str, str] | None = None,
        command: Sequence[object] | None = None,
        **popen: Any,
    ) -> None:
        local = command or scenario_command("scripted", *(f"--load={library}" for library in load))
        super().__init__(local, state, env, **popen)
        self.pid = self.ask("pid")["pid"]


class LaunchLoop(Program):
    """bin/launch-loop. Each keyword is one of its options, as in LaunchLoop(threads=2, count=100_000)."""

    def __init__(self, state: Path | None = None, **options: object) -> None:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        super().__init__([build() / "bin" / "launch-loop", *flags], state)

    def round(self) -> dict[str, Any]:
        return self.ask("go")
