"""`top POD` where no source covers the pod: a debug container that reads NVML alone."""

import contextlib
import shlex
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from kubectl_gpudebug.analysis.fleet.injected import Injected
from kubectl_gpudebug.analysis.fleet.snapshot import Fleet
from kubectl_gpudebug.cluster.attach.image import has_image
from kubectl_gpudebug.commands.option_groups import Route
from kubectl_gpudebug.commands.progress import StderrProgress, confirm, say
from kubectl_gpudebug.commands.top.fleet import FleetSource
from kubectl_gpudebug.commands.tracing import FoundPod, Trace, saying_what_remains
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.session.client import REBUILD

_FIRST_FIGURES_S = 15.0  # NVML may take seconds to start on a GPU that is not in persistence mode
_END_S = 5.0
_IN_THE_POD = (
    "A privileged ephemeral container can read them from NVML, with no probes\n"
    "and no restart. It exits by itself, but its entry stays in the pod's spec until the pod is deleted."
)
_FROM_THE_NODE = "A privileged pod on its node can read them from NVML, with no probes,\nand is deleted afterwards."


@dataclass(frozen=True)
class Injection:
    container: str | None
    image: str | None
    route: Route
    request: TraceRequest


def cover(source: FleetSource, injection: Injection, *, wanted: bool, may_ask: bool) -> None:
    """Makes `source` read from a debug container, if that is wanted or the user agrees."""
    if source.found is None:
        if wanted:
            raise GpuDebugError("--inject needs a cluster, and none answers", "Run it without --inject to see why.")
        return
    pod, workload = source.found.pod, source.found.workload
    if workload and not wanted:
        return
    shown = [each for each in source.survey().pods if each.name == pod.name]
    if workload:
        say(f'--inject reads only pod "{pod.name}", of the {workload.pods} of {workload.name}. Name a pod for another.')
    if wanted and any(each.gpus and each.processes for each in shown):
        say("The monitor already has this pod's GPUs and processes, so nothing is injected.")
        return
    if not wanted:
        if any(each.gpus for each in shown) or pod.status.phase != "Running":
            return
        offer = _FROM_THE_NODE if injection.route.from_node else _IN_THE_POD
        say(f'No source has figures for pod "{pod.name}". {offer}')
        configured = has_image(injection.image, source.found.api.context)
        if not (may_ask and configured and confirm("Add it?")):
            image = "" if configured else " --image IMAGE"
            words = shlex.join([pod.name, "-n", pod.metadata.namespace, *injection.route.as_flags()])
            say(f"To add it: kubectl gpu-debug top {words} --inject{image}")
            return
    found = FoundPod(source.found.api, pod, injection.container, injection.image, injection.route)
    trace = found.plan(injection.request, StderrProgress())
    with saying_what_remains(trace, found.advise):
        reader = source.cleanup.enter_context(_reading(trace))
    without = source.read
    source.read = lambda: reader.added_to(without())


class _Reader:
    def __init__(self, records: RecordSource) -> None:
        self.injected = Injected()
        self.changed = threading.Condition()
        self.thread = threading.Thread(target=self._read, args=(records,), name="nvml", daemon=True)

    def added_to(self, fleet: Fleet) -> Fleet:
        with self.changed:
            return self.injected.added_to(fleet, time.monotonic())

    def _read(self, records: RecordSource) -> None:
        for record in records:
            with self.changed:
                self.injected.add(record, time.monotonic())
                self.changed.notify_all()


@contextlib.contextmanager
def _reading(trace: Trace) -> Iterator[_Reader]:
    with trace.open() as session:
        reader = _Reader(session)
        reader.thread.start()
        with reader.changed:
            reader.changed.wait_for(lambda: reader.injected.settled, _FIRST_FIGURES_S)
        try:
            if reader.injected.has_probes:
                raise GpuDebugError(
                    "the debug image is too old to read NVML alone, so its probes were removed at once",
                    REBUILD,
                    reason="protocol",
                )
            if not reader.injected.has_figures:
                raise GpuDebugError("NVML gave no figures", reader.injected.trouble or "Try again.")
            yield reader
        finally:
            session.stop()
            reader.thread.join(_END_S)
    say(trace.remains())
