"""Loads the probes as this kernel allows, once for all the processes that are traced."""

import logging
import platform
import time
from dataclasses import dataclass
from typing import Literal

from kubectl_gpudebug import __version__
from kubectl_gpudebug.agent.probes import calibration, syscalls
from kubectl_gpudebug.agent.probes.calibration import ProbeCost
from kubectl_gpudebug.agent.probes.links import Linker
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
    linker: Linker
    cost: ProbeCost
    request: TraceRequest


def load_probes(request: TraceRequest, *, for_monitor: bool = False) -> LoadedProbes:
    """The monitor keeps totals alone, and any of its containers may forbid return probes."""
    method: Literal["multi", "perf"] = "perf"
    if request.attach_method != "perf" and syscalls.multi_links_filter_by_process():
        method = "multi"
    elif request.attach_method == "multi":
        raise GpuDebugError(
            f"Linux {platform.release()} has no uprobe_multi that filters by process, which came in 6.10",
            "Leave out --attach-method, and perf events are used.",
        )
    _log.debug("compiling the probes for Linux %s on %s", platform.release(), platform.machine())
    always_safe = linux_kernels.return_probes_are_safe(platform.machine(), platform.release(), seccomp_filtered=True)
    entry_alone = for_monitor or not (request.return_probes and always_safe)
    program, linker = Program(method, single_calls=not for_monitor, entry_alone=entry_alone), Linker()
    cost = calibration.measure(program, linker, entry_only=not request.return_probes)
    _log.debug("probes loaded: attach method %s, %s", method, cost)
    return LoadedProbes(program, Slots(program), linker, cost, request)


def trace_start(loaded: LoadedProbes | None, at_ns: int, *, return_probes: bool) -> TraceStart:
    return TraceStart(
        at_ns,
        time.time_ns() - (time.monotonic_ns() - at_ns),
        __version__,
        platform.release(),
        platform.machine(),
        attach_method=loaded.program.method if loaded else "none",
        return_probes=return_probes,
        apis=APIS,
    )
