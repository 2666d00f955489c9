"""What the agent may spend of the pod's memory and CPU, and when it must leave.

An ephemeral container has no resources of its own. When the pod runs out of memory the kernel may kill the workload,
even with our oom_score_adj at its highest, so what protects the workload is a cap on us below the pod's headroom.
"""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kubectl_gpudebug.agent.cgroup import Cgroup, CpuThrottling, find_cgroup, with_ancestors
from kubectl_gpudebug.agent.guard.caps import CannotCapError, OwnCgroup
from kubectl_gpudebug.agent.guard.cpu_share import LESS_OVERHEAD, CpuShare, PodQuota
from kubectl_gpudebug.agent.guard.headroom import MIB, Headroom, HeadroomGauge, HeadroomUnknownError, mib
from kubectl_gpudebug.agent.guard.oom_priority import look_as_large_as
from kubectl_gpudebug.agent.guard.thread_room import free_tasks
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.trace import BlindSpot

AGENT_BYTES = 96 * MIB
"""What one agent holds at its peak that cannot be reclaimed: BCC's compiler, the BPF maps and the NVML child."""
NVML_AGENT_BYTES = 48 * MIB
"""The same for one that reads NVML alone."""
SLACK_BYTES = 160 * MIB
"""Allowed on top where there is room, for libraries' pages and for targets with many processes."""

_LEAST_RESERVE_BYTES, _MOST_RESERVE_BYTES, _RESERVE_SHARE = 32 * MIB, 256 * MIB, 0.02
_FORCED_RESERVE_BYTES = 8 * MIB
_SLOW_START_CORES = 0.3
_LEAST_FREE_TASKS = 24  # the agent and its children have about 14 threads

MORE_MEMORY = (
    "Raise the pod's memory limit, or trace a replica that has more room. With --force the agent tries within what "
    "is left, and is killed if that is too little."
)
_AT_YOUR_RISK = "If the pod has memory and CPU to spare, add --force to trace without this protection."

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _MemoryWatch:
    gauge: HeadroomGauge
    own: Cgroup | None
    reserve_bytes: int


class Guard:
    def __init__(
        self,
        memory: _MemoryWatch | None = None,
        cpu: CpuShare | None = None,
        throttling_before: CpuThrottling | None = None,
        blind_spots: tuple[BlindSpot, ...] = (),
    ) -> None:
        self.blind_spots = blind_spots
        self.throttling_before = throttling_before  # the pod's, before we spent any of its quota on BCC
        self.watches = bool(memory or cpu)
        self._memory = memory
        self._cpu = cpu
        self._last_room_bytes: int | None = None

    def prefer_for_oom_kill(self) -> None:
        """Has the OOM killer choose the agent, in case the workload fills the pod between two polls of `shortage`."""
        if self._memory:
            with contextlib.suppress(OSError):  # `shortage` still protects the workload
                look_as_large_as(self._memory.gauge.least_limit_bytes())

    def shortage(self) -> str | None:
        """None while there is enough memory. Otherwise why the agent must exit, with the figures."""
        if self._memory is None:
            return None
        try:
            headroom = self._memory.gauge.read()
            room_bytes = headroom.free_bytes + (self._memory.own.memory_used_bytes() if self._memory.own else 0)
        except OSError as error:
            return f"the pod's memory can no longer be read ({error.strerror})"
        # A workload that grows fast would cross the whole reserve between two polls, so expect its last step again.
        growth_bytes = max(0, (self._last_room_bytes or 0) - room_bytes)
        self._last_room_bytes = room_bytes
        if headroom.free_bytes - growth_bytes >= self._memory.reserve_bytes:
            return None
        self.release()
        growing = f", and its use has just grown by {mib(growth_bytes)}" if growth_bytes >= MIB else ""
        return f"{headroom}{growing}; the agent leaves to keep {mib(self._memory.reserve_bytes)} free for the workload"

    @property
    def slow_to_start(self) -> bool:
        return self._cpu is not None and self._cpu.cap_cores < _SLOW_START_CORES

    def cpu_shortage(self) -> str | None:
        """Fits the cap to what the workload leaves of its quota. Says why, if that has been too little for a while."""
        return self._cpu.adjust() if self._cpu else None

    def cost_to_the_pod(self, agent_cores: float) -> float:
        """The share of its time that the workload loses when the agent uses this much of its quota."""
        return min(1.0, agent_cores * self._cpu.quota.loss_per_core) if self._cpu else 0.0

    def settle(self) -> None:
        """Start-up is over: take a smaller share of the pod's CPU."""
        if self._cpu:
            self._cpu.set_settled(True)

    def release(self) -> None:
        """Undo `settle`, so that detaching is quick, and so is the start of the next agent in this container."""
        if self._cpu:
            self._cpu.set_settled(False)


def engage(request: TraceRequest, root: Path = Path("/"), widen: Callable[[Cgroup], Cgroup] = with_ancestors) -> Guard:
    """Cap this agent, or refuse to trace. Call it before BCC is imported."""
    proc = root / "proc"
    (proc / "self/oom_score_adj").write_text("1000")
    if request.own_pod:
        return _guard_node(find_cgroup("memory", proc / "self", root), widen, proc, _Objections(request.force))
    if not request.inside_pod:
        _log.debug("guard: no caps, since the agent is not in a pod")
        return Guard()

    objections = _Objections(request.force)
    cpu = find_cgroup("cpu", proc / "self", root)
    above = widen(cpu).ancestors() if cpu else []
    throttling_before = above[0].cpu_throttling() if above else None
    accounting = find_cgroup("cpuacct", proc / "self", root)
    quota = PodQuota(above, accounting and widen(accounting))

    own_bytes = NVML_AGENT_BYTES if request.nvml_only else AGENT_BYTES
    memory_watch = _guard_memory(find_cgroup("memory", proc / "self", root), widen, proc, objections, own_bytes)
    cpu_share = _guard_cpu(cpu, quota, request, proc, objections)
    tasks = find_cgroup("pids", proc / "self", root)
    if (free := free_tasks(tasks and widen(tasks))) is not None and free < _LEAST_FREE_TASKS:
        objections.add(
            "pids-limit",
            f"the pod may start only {free} more threads or processes, and the agent needs {_LEAST_FREE_TASKS}",
            "Raise the kubelet's podPidsLimit. With --force the workload's next fork may fail.",
        )
    return Guard(memory_watch, cpu_share, throttling_before, tuple(objections.overridden))


class _Objections:
    """Each is a refusal, or under --force a blind spot."""

    def __init__(self, force: bool) -> None:
        self._force = force
        self.overridden: list[BlindSpot] = []

    def add(self, reason: str, cause: str, next_step: str) -> None:
        if not self._force:
            raise GpuDebugError(cause, next_step, reason=reason)
        _log.debug("guard: --force overrides: %s", cause)
        self.overridden.append(BlindSpot(reason, f"--force overrode a refusal: {cause}"))


def _guard_memory(
    cgroup: Cgroup | None, widen: Callable[[Cgroup], Cgroup], proc: Path, objections: _Objections, own_bytes: int
) -> _MemoryWatch:
    own = None
    try:
        own = OwnCgroup(cgroup, proc)
    except CannotCapError as error:
        objections.add("memory-cap", f"the agent cannot cap its own memory: {error}", _AT_YOUR_RISK)
    agents = own.agents if own else 1
    agents_bytes = own_bytes + (agents - 1) * AGENT_BYTES

    try:
        if cgroup is None:
            raise HeadroomUnknownError("no memory cgroup is mounted in the debug container")
        gauge = HeadroomGauge(widen(cgroup), proc / "meminfo")
        headroom = gauge.read()
        held_bytes = cgroup.memory_used_bytes() if own else 0
        if not headroom.exact and headroom.free_bytes + held_bytes < agents_bytes + _reserve_bytes(headroom):
            raise HeadroomUnknownError(str(headroom))
    except (HeadroomUnknownError, OSError) as error:
        objections.add("memory-unknown", f"the pod's memory headroom is unknown: {error}", _AT_YOUR_RISK)
        gauge, cgroup, held_bytes = HeadroomGauge(None, proc / "meminfo"), None, 0
        headroom = gauge.read()

    kept_bytes = leave_at_bytes = _reserve_bytes(headroom)
    needed_bytes = max(0, agents_bytes - held_bytes)
    if headroom.free_bytes < needed_bytes + kept_bytes:
        objections.add(
            "memory-headroom",
            f"too little memory to trace safely: {headroom}; the agent needs {mib(needed_bytes)} more "
            f"and keeps {mib(kept_bytes)} free for the workload",
            MORE_MEMORY,
        )
        kept_bytes, leave_at_bytes = _FORCED_RESERVE_BYTES, _FORCED_RESERVE_BYTES // 2

    _log.debug("guard: %s; the agent exits below %s free", headroom, mib(leave_at_bytes))
    if own:
        room_bytes = held_bytes + max(MIB, headroom.free_bytes - kept_bytes)
        try:
            own.cap_memory(min(agents_bytes + agents * SLACK_BYTES, room_bytes))
        except CannotCapError as error:
            objections.add("memory-cap", f"the agent cannot cap its own memory: {error}", _AT_YOUR_RISK)
    return _MemoryWatch(gauge, cgroup if own else None, leave_at_bytes)


def _guard_node(cgroup: Cgroup | None, widen: Callable[[Cgroup], Cgroup], proc: Path, objections: _Objections) -> Guard:
    """The kubelet caps an agent that has a pod of its own. Only that limit and the node's memory are watched."""
    try:
        gauge = HeadroomGauge(cgroup and widen(cgroup), proc / "meminfo", "the agent's pod")
        if not (headroom := gauge.read()).exact:
            raise HeadroomUnknownError(str(headroom))
    except (HeadroomUnknownError, OSError):
        gauge = HeadroomGauge(None, proc / "meminfo")
        headroom = gauge.read()
    kept_bytes = _reserve_bytes(headroom)
    if headroom.free_bytes < AGENT_BYTES + kept_bytes:
        objections.add(
            "memory-headroom",
            f"too little memory to trace safely: {headroom}; the agent needs {mib(AGENT_BYTES)} "
            f"and keeps {mib(kept_bytes)} free",
            "Trace a replica on a node that has more room. --force goes ahead, and may get a pod evicted or killed.",
        )
        kept_bytes = _FORCED_RESERVE_BYTES
    _log.debug("guard: %s; the agent exits below %s free", headroom, mib(kept_bytes))
    return Guard(_MemoryWatch(gauge, None, kept_bytes), blind_spots=tuple(objections.overridden))


def _reserve_bytes(headroom: Headroom) -> int:
    return min(_MOST_RESERVE_BYTES, max(_LEAST_RESERVE_BYTES, int(headroom.limit_bytes * _RESERVE_SHARE)))


def _guard_cpu(
    cgroup: Cgroup | None, quota: PodQuota, request: TraceRequest, proc: Path, objections: _Objections
) -> CpuShare | None:
    try:
        share = CpuShare(OwnCgroup(cgroup, proc), quota, request)
    except CannotCapError as error:
        objections.add("cpu-cap", f"the agent cannot cap its own CPU: {error}", _AT_YOUR_RISK)
        return None
    if shortage := share.shortage_at_start():
        objections.add("cpu-quota", shortage, LESS_OVERHEAD)
    return share
