"""Loads the probes as this kernel allows, once for all the processes that are traced."""

import logging
import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kubectl_gpudebug import __version__
from kubectl_gpudebug.agent.discovery import ProcessStatus
from kubectl_gpudebug.agent.probes import calibration, syscalls
from kubectl_gpudebug.agent.probes.calibration import ProbeCost
from kubectl_gpudebug.agent.probes.closer import Closer
from kubectl_gpudebug.agent.probes.program import Program
from kubectl_gpudebug.agent.probes.slots import Slots
from kubectl_gpudebug.analysis.catalog import linux_kernels
from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.trace import TraceStart

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedProbes:
    """What all traced processes share."""

    program: Program
    slots: Slots
    closer: Closer
    cost: ProbeCost
    request: TraceRequest
    return_probes: bool


def load_probes(
    request: TraceRequest, processes: Sequence[ProcessStatus], *, single_calls: bool = True
) -> LoadedProbes:
    method: Literal["multi", "perf"] = "perf"
    if request.attach_method != "perf" and syscalls.multi_links_filter_by_process():
        method = "multi"
    elif request.attach_method == "multi":
        raise GpuDebugError(
            f"Linux {platform.release()} has no uprobe_multi that filters by process, which came in 6.10",
            "Leave out --attach-method, and perf events are used.",
        )
    return_probes = _return_probes_are_safe(processes)
    _log.debug("compiling the probes for Linux %s on %s", platform.release(), platform.machine())
    program, closer = Program(method, single_calls=single_calls), Closer()
    cost = calibration.measure(program, closer, entry_only=not return_probes)
    _log.debug("probes loaded: attach method %s, return probes %s, %s", method, "on" if return_probes else "off", cost)
    return LoadedProbes(program, Slots(program), closer, cost, request, return_probes)


def trace_start(loaded: LoadedProbes | None, at_ns: int, processes: Sequence[ProcessStatus]) -> TraceStart:
    return TraceStart(
        at_ns,
        time.time_ns() - (time.monotonic_ns() - at_ns),
        __version__,
        platform.release(),
        platform.machine(),
        attach_method=loaded.program.method if loaded else "none",
        return_probes=bool(loaded and loaded.return_probes and _return_probes_are_safe(processes)),
        apis=APIS,
    )


def _return_probes_are_safe(processes: Sequence[ProcessStatus]) -> bool:
    filtered = any(process.seccomp_filtered for process in processes)
    return linux_kernels.return_probes_are_safe(platform.machine(), platform.release(), filtered)
