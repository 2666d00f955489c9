"""One trace, from the request to its last record."""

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
from kubectl_gpudebug.agent.probe_loader import build_rig, trace_start
from kubectl_gpudebug.agent.proc import read_proc
from kubectl_gpudebug.agent.stacks.watcher import StackWatcher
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


class Run:
    def __init__(self, request: TraceRequest, guard: Guard, client: ClientLink) -> None:
        self._request, self._guard, self._client = request, guard, client
        self._scanner = Scanner.for_tree(request.pid) if request.pid else Scanner.for_container(request.container_id)
        self._holders = GpuProcesses(client.send) if request.nvml_only else None
        self._gpus = GpuWatcher(request, self._holders.relay if self._holders else client.send)
        self._stacks = StackWatcher(client.send) if request.stacks and not request.nvml_only else None
        self._own_cost = OwnCost(request.inside_pod)
        self._host: HostSampler | None = None
        self._processes: list[ProcessStatus] = []
        self._watched: list[int] = []
        self._tracer: Tracer | None = None
        self._interval_start_ns = self._cpu_ns = self._unsent_events = 0

    def trace(self) -> TraceEnd:
        try:
            self._start()
            reason, detail = self._loop()
            return self._end(reason, detail)
        finally:
            self._guard.release()
            self._gpus.close()
            if self._host:
                self._host.close()
            if self._stacks:
                self._stacks.close()

    @property
    def _active(self) -> dict[int, ProcessStatus]:
        return self._tracer.active if self._tracer else {}

    def _start(self) -> None:
        processes = self._scanner.scan()
        if not processes:
            raise self._no_target()
        if not self._request.nvml_only:
            self._host = HostSampler(
                processes,
                container=not self._request.pid,
                host_network=self._request.host_network,
                pod_throttling=self._guard.throttling_before,
            )
        rig = None
        if self._request.nvml_only:
            self._client.send(BlindSpot("no-probes", "CUDA calls: only NVML is read, as was asked."))
        elif why_not := linux_kernels.why_no_probes(platform.machine(), self._request.allow_single_step):
            self._client.send(BlindSpot("no-probes", why_not))
        else:
            rig = build_rig(self._request, processes)
            self._tracer = Tracer(rig, self._client.send)
        self._interval_start_ns = time.monotonic_ns()
        self._follow(self._scanner.scan())
        self._guard.settle()
        if self._host:
            self._host.start(self._processes, self._active, time.monotonic_ns())
        self._own_cost.take_ns()
        self._cpu_ns = time.process_time_ns()
        self._client.send(trace_start(rig, self._interval_start_ns, processes))

    def _loop(self) -> tuple[EndReason, str]:
        start_ns = time.monotonic_ns()
        end_ns = start_ns + self._request.duration_s * 1e9 if self._request.duration_s else float("inf")
        scan_ns, interval_ns = start_ns + _SCAN_NS, start_ns + _FIRST_INTERVAL_NS
        while not self._client.ended.wait(min(_TICK_S, (end_ns - time.monotonic_ns()) / 1e9)):
            now_ns = time.monotonic_ns()
            if now_ns >= end_ns:
                return "duration", ""
            if figures := self._guard.shortage():
                return "memory-headroom", figures
            if now_ns >= scan_ns:
                scan_ns = now_ns + _SCAN_NS
                # A process in the middle of an exec can be missed once.
                if not self._follow(self._scanner.scan() or self._scanner.scan()):
                    return "target-exited", ""
            elif self._tracer:
                self._tracer.steer()
            self._send_events()
            # While the client is behind, the totals wait in the maps.
            if now_ns >= interval_ns and not self._client.behind:
                interval_ns = now_ns + _INTERVAL_NS
                self._send_interval(time.monotonic_ns())
        return ("connection-lost" if self._client.lost else "stopped"), ""

    def _end(self, reason: EndReason, detail: str) -> TraceEnd:
        self._guard.release()
        if self._tracer:
            self._tracer.stop()
        stopped_ns = time.monotonic_ns()
        if self._tracer:
            self._tracer.await_detached()
        detach_ns = time.monotonic_ns() - stopped_ns
        self._send_events()
        self._send_interval(stopped_ns)
        if self._tracer and reason != "memory-headroom":
            self._tracer.finish_naming()
        return TraceEnd(reason, detail, stopped_ns, detach_ns)

    def _follow(self, processes: list[ProcessStatus]) -> bool:
        self._processes = processes
        if self._holders:
            self._holders.follow(processes)
        if self._tracer:
            self._tracer.follow(processes)
            if self._stacks:
                self._stacks.watch(self._tracer.active)
        pids = (self._tracer and self._tracer.pids) or [process.pid for process in processes]
        if pids and pids != self._watched:
            self._watched = pids
            self._gpus.watch(pids)
        return bool(processes)

    def _send_events(self) -> None:
        if self._tracer and (batch := EventBatch(self._tracer.drain_events())):
            if self._client.behind:
                self._unsent_events += len(batch)
            else:
                self._client.send(batch)

    def _send_interval(self, end_ns: int) -> None:
        start_ns, self._interval_start_ns = self._interval_start_ns, end_ns
        interval = self._tracer.collect(start_ns, end_ns) if self._tracer else Interval(start_ns, end_ns)
        self._send_host(interval)
        cpu_before_ns, self._cpu_ns = self._cpu_ns, time.process_time_ns()
        anonymous = re.search(rb"RssAnon:\s*(\d+)", read_proc(os.getpid(), "status"))
        self._client.send(
            msgspec.structs.replace(
                interval,
                dropped_events=interval.dropped_events + self._unsent_events,
                agent_cpu_ns=self._cpu_ns - cpu_before_ns,
                agent_memory_bytes=int(anonymous[1]) << 10 if anonymous else 0,
            )
        )
        self._unsent_events = 0

    def _send_host(self, interval: Interval) -> None:
        if self._host:
            now_ns, cost_ns = time.monotonic_ns(), self._own_cost.take_ns()
            for record in self._host.sample(self._processes, self._active, interval, now_ns, cost_ns):
                self._client.send(record)

    def _no_target(self) -> GpuDebugError:
        if self._request.pid:
            return GpuDebugError(f"no running process has PID {self._request.pid}", "Check the PID with ps.")
        return GpuDebugError(
            "the debug container sees no process of the target container",
            "If it has just restarted, try again. Otherwise the node's runtime does not support targeting a container.",
            reason="target-exited",
        )
