"""One container under trace, on a thread of its own: a read of its files or memory may block, or fail."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kubectl_gpudebug.agent.address_space import AddressSpace
from kubectl_gpudebug.agent.discovery import ProcessStatus, read_status
from kubectl_gpudebug.agent.host.sampler import HostSampler
from kubectl_gpudebug.agent.node.container_gpus import ContainerGpus, assigned_claim
from kubectl_gpudebug.agent.node.containers import Container
from kubectl_gpudebug.agent.node.record_sink import SafeSink, Sink
from kubectl_gpudebug.agent.nvml.messages import DeviceNode
from kubectl_gpudebug.agent.probe_loader import LoadedProbes
from kubectl_gpudebug.agent.survey.surveyor import Survey, Surveyor
from kubectl_gpudebug.agent.trace_loop import TraceLoop
from kubectl_gpudebug.agent.tracer import Tracer
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import BlindSpot, Target

_TICK_NS = 250_000_000
_INTERVAL_NS = 1_000_000_000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shared:
    """What all containers share."""

    node: str | None
    open_sink: Callable[[Target], Sink]
    probes: LoadedProbes | None
    why_no_probes: str = ""


class ContainerTrace:
    """A container that was assigned a GPU is watched at once. One that merely sees GPUs is, once it loads CUDA."""

    def __init__(self, container: Container, devices: tuple[DeviceNode, ...], shared: Shared) -> None:
        self.container, self.devices = container, devices
        self.gpus: ContainerGpus | None = None  # once it wants GPU figures
        self.beat_s = time.monotonic()
        self.abandoned = False
        self._shared = shared
        self._sink: SafeSink | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="container", daemon=True)
        self._thread.start()

    @property
    def finished(self) -> bool:
        return not self._thread.is_alive()

    def stop(self) -> None:
        """Does not wait."""
        self._stopped.set()

    def abandon(self) -> None:
        """Closes the sink of a trace that is stuck, so that its last figures do not pass for new ones."""
        self.stop()
        self.gpus, self.abandoned = None, True
        if self._sink and not self._sink.closed:
            _log.warning("reading %s is stuck; its figures are withdrawn meanwhile", self.container.names)
            self._sink.close()

    def join(self, timeout_s: float) -> None:
        self._thread.join(timeout_s)

    def _run(self) -> None:
        try:
            with ExitStack() as ending:
                self._trace(ending)
        except (FileNotFoundError, ProcessLookupError):
            _log.info("%s changed while it was being read", self.container.names)
        except Exception:
            _log.exception("tracing %s failed", self.container.names)
        self.gpus = None

    def _trace(self, ending: ExitStack) -> None:
        if not (processes := self.processes()):
            return
        claim = assigned_claim(Path("/proc", str(oldest(processes).pid)), self.devices)
        if not (processes := processes if claim else self._await_cuda()):
            return
        names = self.container.names
        target = Target(names.namespace, names.pod, names.uid, names.container, self._shared.node)
        sink = self._sink = SafeSink(self._shared.open_sink(target))
        _log.info("watching %s", names)
        ending.callback(_log.info, "left %s", names)
        ending.callback(sink.close)
        sink.emit(target)
        gpus = ContainerGpus(claim, sink.emit)
        self.gpus = gpus if claim or not self._shared.probes else None
        host = HostSampler(processes, container=True)
        ending.callback(host.close)
        if not self._shared.probes:
            sink.emit(BlindSpot("no-probes", self._shared.why_no_probes))
        _MonitorLoop(self, self._shared.probes, host, sink, gpus).run()

    def _await_cuda(self) -> list[ProcessStatus]:
        """Empty if it is stopped first."""
        seen: set[object] = set()
        while True:
            processes = self.processes()
            code = {(process.incarnation, process.code_kb): process.pid for process in processes}
            if any(_maps_cuda(pid) for key, pid in code.items() if key not in seen):
                return processes
            seen = set(code)
            if not self.rest(_INTERVAL_NS):
                return []

    def rest(self, period_ns: int) -> bool:
        """False once stopped. All containers wake together, so that one reading of the maps serves them all."""
        self.beat_s = time.monotonic()
        return not self._stopped.wait((period_ns - time.monotonic_ns() % period_ns) / 1e9)

    def processes(self) -> list[ProcessStatus]:
        return [status for pid in self.container.pids if (status := read_status(pid))]


class _MonitorLoop(TraceLoop):
    def __init__(
        self, owner: ContainerTrace, probes: LoadedProbes | None, host: HostSampler, sink: SafeSink, gpus: ContainerGpus
    ) -> None:
        super().__init__(probes, host, sink.emit, return_probes=owner.container.return_probes)
        self._surveyor = Surveyor(lambda: owner.container.pids, probes.request.layer if probes else None)
        self._owner, self._sink, self._gpus = owner, sink, gpus
        self._cpu_ns = time.thread_time_ns()

    def run(self) -> None:
        try:
            self._attach(self._surveyor.survey())
            self._loop()
            if not self._sink.closed:
                self._follow(Survey(time.monotonic_ns(), []))
                self._close_interval(time.monotonic_ns())
        finally:
            if self._tracer:
                self._tracer.leave()

    def _await_tick(self) -> bool:
        return not self._sink.closed and self._owner.rest(_TICK_NS)

    def _new_survey(self, now_ns: int) -> Survey | None:
        if not self._interval_due(now_ns):
            return None
        self._gpus.pids = frozenset(self._owner.container.pids)
        return self._surveyor.survey(self._gpus.listed)

    def _drain(self, tracer: Tracer) -> None:
        tracer.drain_lookups()

    def _interval_due(self, now_ns: int) -> bool:
        return now_ns // _INTERVAL_NS != self._interval_start_ns // _INTERVAL_NS

    def _emit_interval(self, interval: Interval) -> None:
        cpu_before_ns, self._cpu_ns = self._cpu_ns, time.thread_time_ns()
        self._emit(msgspec.structs.replace(interval, agent_cpu_ns=self._cpu_ns - cpu_before_ns))
        if any(totals.calls for totals in interval.processes):
            self._owner.gpus = self._gpus


def oldest(processes: Sequence[ProcessStatus]) -> ProcessStatus:
    """A process that the runtime is only now adding to a container still has the node's files and rights."""
    return min(processes, key=lambda process: process.incarnation[1])


def _maps_cuda(pid: int) -> bool:
    return any(file.file_name.startswith("libcuda.so") for file in AddressSpace(pid).code_files())
