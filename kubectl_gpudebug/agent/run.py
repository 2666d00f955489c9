"""One trace, from the request to its last record."""

import contextlib
import logging
import os
import platform
import re
import time

import msgspec

from kubectl_gpudebug.agent.discovery import ProcessStatus, Scanner
from kubectl_gpudebug.agent.guard.budget import Guard
from kubectl_gpudebug.agent.host.own_cost import OwnCost
from kubectl_gpudebug.agent.host.sampler import HostSampler
from kubectl_gpudebug.agent.nvml.gpu_processes import GpuProcesses
from kubectl_gpudebug.agent.nvml.watcher import GpuWatcher
from kubectl_gpudebug.agent.probe_loader import LoadedProbes, load_probes
from kubectl_gpudebug.agent.proc import read_proc
from kubectl_gpudebug.agent.stacks.watcher import StackWatcher
from kubectl_gpudebug.agent.trace_loop import TraceLoop
from kubectl_gpudebug.agent.tracer import Tracer
from kubectl_gpudebug.analysis.catalog import linux_kernels
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import BlindSpot, EndReason, TraceEnd
from kubectl_gpudebug.session.server import ClientLink

_TICK_S = 0.05
_SCAN_NS = 250_000_000
_INTERVAL_NS = 500_000_000
_FIRST_INTERVAL_NS = 100_000_000

_log = logging.getLogger(__name__)


def trace(request: TraceRequest, guard: Guard, client: ClientLink) -> TraceEnd:
    scanner = Scanner.for_tree(request.pid) if request.pid else Scanner.for_container(request.container_id)
    if not (processes := scanner.scan()):
        raise _no_target(request)
    if request.nvml_only:
        client.send(BlindSpot("no-probes", "CUDA calls: only NVML is read, as was asked."))
        return _ClientTrace(request, guard, client, scanner, probes=None, host=None).run()
    host = HostSampler(
        processes, container=not request.pid, host_network=request.host_network, pod_throttling=guard.throttling_before
    )
    with contextlib.closing(host):
        probes = None
        if why_not := linux_kernels.why_no_probes(platform.machine(), request.allow_single_step):
            _log.debug("no probes: %s", why_not)
            client.send(BlindSpot("no-probes", why_not))
        else:
            probes = load_probes(request, processes)
        return _ClientTrace(request, guard, client, scanner, probes, host).run()


class _ClientTrace(TraceLoop):
    def __init__(
        self,
        request: TraceRequest,
        guard: Guard,
        client: ClientLink,
        scanner: Scanner,
        probes: LoadedProbes | None,
        host: HostSampler | None,
    ) -> None:
        super().__init__(probes, host, client.send)
        self._request, self._guard, self._client, self._scanner = request, guard, client, scanner
        self._gpu_processes = GpuProcesses(client.send) if request.nvml_only else None
        self._gpus = GpuWatcher(request, self._gpu_processes.relay if self._gpu_processes else client.send)
        self._stacks = StackWatcher(client.send) if request.stacks and not request.nvml_only else None
        self._own_cost = OwnCost(request.inside_pod)
        self._watched: list[int] = []
        self._ending: tuple[EndReason, str] | None = None
        self._end_ns = float("inf")
        self._next_scan_ns = self._next_interval_ns = self._cpu_ns = self._unsent_events = 0

    def run(self) -> TraceEnd:
        try:
            self._attach(self._scanner.scan())
            self._guard.settle()
            self._start_clocks()
            self._loop()
            assert self._ending
            return self._end(*self._ending)
        finally:
            self._guard.release()
            self._gpus.close()
            if self._stacks:
                self._stacks.close()

    def _start_clocks(self) -> None:
        self._own_cost.take_ns()
        self._cpu_ns, now_ns = time.process_time_ns(), time.monotonic_ns()
        self._next_scan_ns, self._next_interval_ns = now_ns + _SCAN_NS, now_ns + _FIRST_INTERVAL_NS
        if self._request.duration_s:
            self._end_ns = now_ns + self._request.duration_s * 1e9

    def _await_tick(self) -> bool:
        if self._ending:
            return False
        if self._client.ended.wait(min(_TICK_S, (self._end_ns - time.monotonic_ns()) / 1e9)):
            self._ending = ("connection-lost" if self._client.lost else "stopped"), ""
        elif time.monotonic_ns() >= self._end_ns:
            self._ending = "duration", ""
        elif figures := self._guard.shortage():
            self._ending = "memory-headroom", figures
        return not self._ending

    def _scan_if_due(self, now_ns: int) -> list[ProcessStatus] | None:
        if now_ns < self._next_scan_ns:
            return None
        self._next_scan_ns = now_ns + _SCAN_NS
        # A process in the middle of an exec can be missed once.
        if not (processes := self._scanner.scan() or self._scanner.scan()):
            self._ending = "target-exited", ""
        return processes

    def _follow(self, processes: list[ProcessStatus]) -> None:
        if self._gpu_processes:
            self._gpu_processes.follow(processes)
        super()._follow(processes)
        if self._tracer and self._stacks:
            self._stacks.watch(self._tracer.active)
        pids = (self._tracer and self._tracer.pids) or [process.pid for process in processes]
        if pids and pids != self._watched:
            self._watched = pids
            self._gpus.watch(pids)

    def _drain(self, tracer: Tracer) -> None:
        if batch := EventBatch(tracer.drain_events()):
            if self._client.behind:
                self._unsent_events += len(batch)
            else:
                self._emit(batch)

    def _interval_due(self, now_ns: int) -> bool:
        # While the client is behind, the totals wait in the maps.
        if self._ending or now_ns < self._next_interval_ns or self._client.behind:
            return False
        self._next_interval_ns = now_ns + _INTERVAL_NS
        return True

    def _take_pod_cpu_ns(self) -> int:
        return self._own_cost.take_ns()

    def _emit_interval(self, interval: Interval) -> None:
        cpu_before_ns, self._cpu_ns = self._cpu_ns, time.process_time_ns()
        anonymous = re.search(rb"RssAnon:\s*(\d+)", read_proc(os.getpid(), "status"))
        self._emit(
            msgspec.structs.replace(
                interval,
                dropped_events=interval.dropped_events + self._unsent_events,
                agent_cpu_ns=self._cpu_ns - cpu_before_ns,
                agent_memory_bytes=int(anonymous[1]) << 10 if anonymous else 0,
            )
        )
        self._unsent_events = 0

    def _end(self, reason: EndReason, detail: str) -> TraceEnd:
        _log.debug("ending: %s", detail or reason)
        self._guard.release()
        if self._tracer:
            self._tracer.stop()
        stopped_ns = time.monotonic_ns()
        if self._tracer:
            self._tracer.await_detached()
        detach_ns = time.monotonic_ns() - stopped_ns
        if self._tracer:
            _log.debug("all probes detached in %.0f ms", detach_ns / 1e6)
            self._drain(self._tracer)
        self._close_interval(stopped_ns)
        if self._tracer and reason != "memory-headroom":
            self._tracer.finish_naming()
        return TraceEnd(reason, detail, stopped_ns, detach_ns)


def _no_target(request: TraceRequest) -> GpuDebugError:
    if request.pid:
        return GpuDebugError(f"no running process has PID {request.pid}", "Check the PID with ps.")
    return GpuDebugError(
        "the debug container sees no process of the target container",
        "If it has just restarted, try again. Otherwise the node's runtime does not support targeting a container.",
        reason="target-exited",
    )
