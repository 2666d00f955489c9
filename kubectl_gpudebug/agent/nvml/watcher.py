"""Reports on the target's GPUs from a thread of its own, or says why it cannot."""

import contextlib
import logging
import os
import select
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from kubectl_gpudebug.agent.blind_spot_updates import BlindSpotUpdates
from kubectl_gpudebug.agent.nvml import assigned_gpus
from kubectl_gpudebug.agent.nvml.library import open_library
from kubectl_gpudebug.agent.nvml.messages import DeviceNode, Round
from kubectl_gpudebug.agent.nvml.process import NvmlProcess, TimeLimits
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.gpu import Gpu

_CLOSE_WAIT_S = 3.0
_MAX_PROCESSES_TRIED = 8
_WHICH_GPUS = (
    "No GPU figures: NVML shows no GPU that is known to be the target's. They appear once it lists one of the "
    "target's processes; drivers before 535.113 never do so inside a container."
)
_MIG = (
    "MIG is on: NVML gives no utilisation for a slice, and power, temperature, clocks and Xid errors are those of "
    "the whole GPU."
)
_NO_XIDS = "Xid errors cannot be watched on this GPU; look for them in the node's kernel log."
_STILL_STARTING = (
    "No GPU figures: NVML was still starting when the trace ended, as it can be for a while on a busy node or without "
    "persistence mode. Trace for longer."
)
_LOST = "A GPU has fallen off the bus or no longer answers the driver. Drain the node and reset the GPU."

_log = logging.getLogger(__name__)


class GpuWatcher:
    def __init__(self, request: TraceRequest, emit: Callable[[Record], None], limits: TimeLimits | None = None) -> None:
        self._request = request
        self._emit = emit
        self._limits = limits or TimeLimits()
        self._pids: tuple[int, ...] = ()
        self._closed = False
        self._child: NvmlProcess | None = None
        self._devices: tuple[DeviceNode, ...] = ()
        self._has_gpus = False
        self._spots = BlindSpotUpdates(emit)
        self._wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._thread = threading.Thread(target=self._run, name="nvml", daemon=True)
        self._thread.start()

    @property
    def finished(self) -> bool:
        """It has failed or been closed, and its child has gone."""
        return not self._thread.is_alive() and not (self._child and self._child.running)

    def watch(self, pids: Sequence[int]) -> None:
        """These are now the target's processes, the likeliest to have NVML first. Never blocks."""
        if not self._closed:
            self._pids = tuple(pids)
            os.eventfd_write(self._wakeup, 1)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        os.eventfd_write(self._wakeup, 1)
        self._thread.join(_CLOSE_WAIT_S)
        if not self._thread.is_alive():
            os.close(self._wakeup)

    def _run(self) -> None:
        # A library that has failed once is not loaded again: on a sick GPU each try can leave a process stuck.
        try:
            self._serve()
        except GpuDebugError as error:
            self._note_no_nvml(error)
        except OSError as error:
            self._note_no_nvml(GpuDebugError(f"the NVML process could not be run ({error})", "Try again."))
        finally:
            if self._child:
                self._child.close()

    def _serve(self) -> None:
        events = select.poll()  # not select(): the probes may hold more than 1024 descriptors
        events.register(self._wakeup, select.POLLIN)
        while not self._closed:
            ready = dict(events.poll(self._child.seconds_left() * 1000 if self._child else None))
            if self._wakeup in ready and not self._closed:
                os.eventfd_read(self._wakeup)
                if self._child is None and (child := self._start()):
                    self._child = child
                    events.register(child, select.POLLIN)
                self._send_claim()
            elif self._child and not self._closed:
                self._forward(self._child)
        if self._child and self._child.starting and not self._has_gpus:
            self._note_cut_short()

    def _start(self) -> NvmlProcess | None:
        refusals = []
        for pid in self._pids[:_MAX_PROCESSES_TRIED]:
            process_dir = Path("/proc", str(pid))
            try:
                self._devices = assigned_gpus.device_nodes(process_dir)
                library = open_library(process_dir, self._request.volume_paths, self._request.trust_nvml)
            except GpuDebugError as error:
                refusals.append(error)
                continue
            except OSError as error:
                refusals.append(GpuDebugError(f"process {pid} cannot be read ({error.strerror})", "Try again."))
                continue
            try:
                self._spots.note("nvml", "")
                _log.debug("NVML: loading %s in a sandbox, with %d device nodes", library.path, len(self._devices))
                return NvmlProcess(library, self._devices, self._limits)
            finally:
                os.close(library.descriptor)
        if refusals:
            self._note_no_nvml(refusals[0])
        return None

    def _send_claim(self) -> None:
        if self._child is None:
            return
        pids = self._pids
        for pid in pids:
            with contextlib.suppress(OSError):  # it has just exited
                self._child.send(assigned_gpus.claim(Path("/proc", str(pid)), pids, self._devices))
                return

    def _forward(self, child: NvmlProcess) -> None:
        for report in child.receive():
            if isinstance(report, Round):
                self._spots.note("nvml-gpus", "" if self._has_gpus else _WHICH_GPUS)
                self._spots.note("nvml-xid", _NO_XIDS if report.without_xids else "")
                self._spots.note("nvml-lost", _LOST if report.gpu_lost else "")
                continue
            self._emit(report)
            if isinstance(report, Gpu):
                _log.debug("NVML: reading %s (%s), driver %s", report.uuid, report.name, report.driver_version)
                self._has_gpus = True
                if report.mig:
                    self._spots.note("nvml-mig", _MIG)

    def _note_cut_short(self) -> None:
        self._spots.note("nvml", _STILL_STARTING)

    def _note_no_nvml(self, error: GpuDebugError) -> None:
        self._spots.note("nvml-gpus", "")
        self._spots.note("nvml", f"No {'more ' if self._has_gpus else ''}GPU figures: {error.cause}. {error.next_step}")
