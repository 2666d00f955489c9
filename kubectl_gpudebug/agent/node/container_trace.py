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
from kubectl_gpudebug.agent.node.container_gpus import ContainerGpus, allotted
from kubectl_gpudebug.agent.node.containers import Container
from kubectl_gpudebug.agent.node.record_sink import SafeSink, Sink
from kubectl_gpudebug.agent.nvml.messages import DeviceNode
from kubectl_gpudebug.agent.probe_loader import LoadedProbes, trace_start
from kubectl_gpudebug.agent.tracer import Tracer
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import BlindSpot, Target

_TICK_NS = 250_000_000
_INTERVAL_NS = 1_000_000_000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setting:
    """What all containers share."""

    node: str | None
    open_sink: Callable[[Target], Sink]
    rig: LoadedProbes | None
    why_no_probes: str = ""


class ContainerTrace:
    """A container that was allotted a GPU is watched at once. One that merely sees GPUs is, once it loads CUDA."""

    def __init__(self, container: Container, devices: tuple[DeviceNode, ...], setting: Setting) -> None:
        self.container, self.devices = container, devices
        self.share: ContainerGpus | None = None  # once it wants GPU figures
        self.beat_s = time.monotonic()
        self.abandoned = False
        self._setting = setting
        self._outlet: SafeSink | None = None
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
        """Closes the sink of a watch that is stuck, so that its last figures do not pass for new ones."""
        self.stop()
        self.share, self.abandoned = None, True
        if self._outlet and not self._outlet.closed:
            _log.warning("reading %s is stuck; its figures are withdrawn meanwhile", self.container.names)
            self._outlet.close()

    def join(self, timeout_s: float) -> None:
        self._thread.join(timeout_s)

    def _run(self) -> None:
        try:
            with ExitStack() as ending:
                self._watch(ending)
        except (FileNotFoundError, ProcessLookupError):
            _log.info("%s changed while it was being read", self.container.names)
        except Exception:
            _log.exception("tracing %s failed", self.container.names)
        self.share = None

    def _watch(self, ending: ExitStack) -> None:
        if not (processes := self._processes()):
            return
        claim = allotted(Path("/proc", str(oldest(processes).pid)), self.devices)
        if not (processes := processes if claim else self._await_cuda()):
            return
        names = self.container.names
        target = Target(names.namespace, names.pod, names.uid, names.container, self._setting.node)
        outlet = self._outlet = SafeSink(self._setting.open_sink(target))
        _log.info("watching %s", names)
        ending.callback(_log.info, "left %s", names)
        ending.callback(outlet.close)
        outlet.emit(target)
        share = ContainerGpus(claim, outlet.emit)
        self.share = share if claim or not self._setting.rig else None
        host = HostSampler(processes, container=True)
        ending.callback(host.close)
        tracer = Tracer(self._setting.rig, outlet.emit) if self._setting.rig else None
        if tracer:
            ending.callback(tracer.leave)
        else:
            outlet.emit(BlindSpot("no-probes", self._setting.why_no_probes))
        self._trace(processes, tracer, host, outlet, share)

    def _trace(
        self,
        processes: list[ProcessStatus],
        tracer: Tracer | None,
        host: HostSampler,
        outlet: SafeSink,
        share: ContainerGpus,
    ) -> None:
        start_ns, cpu_ns = time.monotonic_ns(), time.thread_time_ns()
        if tracer:
            tracer.follow(processes)
        host.start(processes, tracer.active if tracer else {}, time.monotonic_ns())
        outlet.emit(trace_start(self._setting.rig, start_ns, processes))
        going = True
        while going and not outlet.closed:
            going = self._rest(_TICK_NS)
            if tracer:
                tracer.steer()
                tracer.drain_lookups()
            if going and time.monotonic_ns() // _INTERVAL_NS == start_ns // _INTERVAL_NS:
                continue
            processes = self._processes() if going else []
            share.pids = frozenset(self.container.pids)
            if tracer:
                tracer.follow(processes)
            end_ns = time.monotonic_ns()
            interval = tracer.collect(start_ns, end_ns) if tracer else Interval(start_ns, end_ns)
            for record in host.sample(processes, tracer.active if tracer else {}, interval, time.monotonic_ns()):
                outlet.emit(record)
            start_ns, cpu_before_ns, cpu_ns = end_ns, cpu_ns, time.thread_time_ns()
            outlet.emit(msgspec.structs.replace(interval, agent_cpu_ns=cpu_ns - cpu_before_ns))
            if any(totals.calls for totals in interval.processes):
                self.share = share

    def _await_cuda(self) -> list[ProcessStatus]:
        """Empty if it is stopped first."""
        seen: set[object] = set()
        while True:
            processes = self._processes()
            code = {(process.incarnation, process.code_kb): process.pid for process in processes}
            if any(_maps_cuda(pid) for key, pid in code.items() if key not in seen):
                return processes
            seen = set(code)
            if not self._rest(_INTERVAL_NS):
                return []

    def _rest(self, period_ns: int) -> bool:
        """False once stopped. All containers wake together, so that one reading of the maps serves them all."""
        self.beat_s = time.monotonic()
        return not self._stopped.wait((period_ns - time.monotonic_ns() % period_ns) / 1e9)

    def _processes(self) -> list[ProcessStatus]:
        return [status for pid in self.container.pids if (status := read_status(pid))]


def oldest(processes: Sequence[ProcessStatus]) -> ProcessStatus:
    """A process that the runtime is only now adding to a container still has the node's files and rights."""
    return min(processes, key=lambda process: process.incarnation[1])


def _maps_cuda(pid: int) -> bool:
    return any(file.file_name.startswith("libcuda.so") for file in AddressSpace(pid).code_files())
