"""The records that frame a trace: what was traced, how, and why it ended."""

from typing import Literal

from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.base import Fact, Part, Record

AttachMethod = Literal["multi", "perf", "none", "profiler"]
EndReason = Literal[
    "stopped",
    "duration",
    "target-exited",
    "memory-headroom",
    "cpu-quota",
    "connection-lost",
    "agent-failed",
    "not-traced",  # there is only the pod's history
    "recording-cut",
]


class Workload(Part, frozen=True):
    name: str  # as TYPE/NAME
    pods: int  # that it has, or should have


CALLS_IN_FLIGHT = "A call that began before the probes were attached is not counted."


class Target(Fact, frozen=True):
    """The first record of every stream, written by the client. A local process has `pid` and `node` alone."""

    namespace: str | None = None
    pod: str | None = None
    uid: str | None = None
    container: str | None = None
    node: str | None = None
    image: str | None = None
    service_account: str | None = None
    pid: int | None = None
    via: Literal["pod", "node"] | None = None  # where the agent ran: in the target's pod, or in its own on that node
    profile: str | None = None  # the profiler trace, or folder of them, that was read instead
    workload: Workload | None = None  # what the user named, if this pod is only one of its several


class TraceStart(Record, frozen=True):
    """The probes are live. Records about the target may come before this one; totals and events never do."""

    at_ns: int
    unix_ns: int  # the same instant on the wall clock
    agent_version: str
    kernel: str
    machine: str
    attach_method: AttachMethod  # "none": no probes, so calls are unknown rather than zero
    return_probes: bool  # without them there are no durations and no return codes
    apis: tuple[Api, ...]  # `api` in totals and events is an index into this


class Process(Fact, frozen=True):
    """A process that can use CUDA. Sent again when its details change."""

    id: int  # `process` in other records; unlike a PID it is not reused
    pid: int  # as the target's container sees it
    at_ns: int
    command: str
    rank: int | None = None
    libraries: tuple[str, ...] = ()
    agent_pid: int | None = None  # as the agent and NVML see it, where that differs

    may_hold_secrets = True

    def key(self) -> tuple[int | None, object]:
        return self.id, None


class ProcessExit(Record, frozen=True):
    process: int
    at_ns: int


class KernelName(Fact, frozen=True):
    """Names a handle, usually just after its first launches were reported.

    A second, different name for a handle that was already `named` means that the driver reused it for a new kernel.
    """

    process: int
    handle: int
    name: str  # demangled and whole; when not `named`, the file name of the library that made the call
    named: bool
    source: str

    def key(self) -> tuple[int | None, object]:
        return self.process, self.handle


class BlindSpot(Record, frozen=True):
    """Something that this trace cannot see. A later one with the same `key` replaces it; empty `text` withdraws it."""

    key: str
    text: str


class TraceEnd(Record, frozen=True):
    """The last record of every stream. The client writes it when the agent could not."""

    reason: EndReason
    detail: str = ""
    at_ns: int | None = None
    detach_ns: int | None = None

    may_hold_secrets = True
