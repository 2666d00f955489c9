"""Asks the guard many times a second, from a thread that waits for nothing of the target's."""

import os
import threading
import time
import traceback
from collections.abc import Callable

from kubectl_gpudebug.agent.guard.budget import MORE_MEMORY, Guard
from kubectl_gpudebug.agent.guard.cpu_share import LESS_OVERHEAD
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.trace import EndReason, TraceEnd

_POLL_S = 0.05
_GRACE_S = 2.0  # for the trace to begin to end by itself
_LAST_WORDS_S = 0.3


class Watchdog:
    def __init__(self, guard: Guard, send: Callable[[Record], None]) -> None:
        self.guard = guard
        self.ending: tuple[EndReason, str] | None = None
        self._send = send
        self._stood_down = threading.Event()
        if guard.watches:
            threading.Thread(target=self._run, name="guard", daemon=True).start()

    def refuse_if_tripped(self) -> None:
        """For the moment before any probe is attached."""
        if self.ending and self.ending[0] == "cpu-quota":
            raise GpuDebugError(self.ending[1], LESS_OVERHEAD, reason="cpu-quota")
        if self.ending and self.ending[0] == "memory-headroom":
            raise GpuDebugError(self.ending[1], MORE_MEMORY, reason="memory-headroom")

    def stand_down(self) -> None:
        self._stood_down.set()

    def _run(self) -> None:
        try:
            self._watch()
        except Exception:  # no trace goes on unguarded
            self.ending = "agent-failed", traceback.format_exc(limit=-3)

    def _watch(self) -> None:
        while not self._stood_down.wait(_POLL_S):
            if figures := self.guard.shortage():
                self.ending = "memory-headroom", figures
                if not self._stood_down.wait(_GRACE_S):
                    self._send(TraceEnd("memory-headroom", figures))
                    time.sleep(_LAST_WORDS_S)
                    os._exit(1)  # the kernel then frees the probes and the memory
            elif figures := self.guard.cpu_shortage():
                self.ending = "cpu-quota", figures
