"""The host's side over a trace: the container, its processes and their threads."""

import msgspec

from kubectl_gpudebug.records.host import Origin

LIMIT_USED_UP = 0.95
BUSY_CORES = 0.05


class HostSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The container's. Rates are means over the trace; sizes and counts are the last."""

    cpu_limit_cores: float | None = None
    cpus: int | None = None
    cpu_used_cores: float | None = None
    throttled_pct: float | None = None  # of the scheduler's periods
    throttled_before_pct: float | None = None  # the same before the tracer cost anything
    throttled_cores: float | None = None  # CPUs on which a thread was held back by the limit, on average
    tracer_cpu_cores: float | None = None  # what the agent took from the pod's quota while that was running out
    run_queue_cores: float | None = None  # threads that were ready and had no CPU, on average
    thread_count: int | None = None
    disk_read_bytes_per_s: float | None = None
    disk_written_bytes_per_s: float | None = None
    network_received_bytes_per_s: float | None = None
    network_sent_bytes_per_s: float | None = None
    host_network: bool = False
    shm_used_bytes: int | None = None
    shm_total_bytes: int | None = None
    busy_programs: tuple[tuple[str, float], ...] = ()  # names, with their cores

    @property
    def uses_up_its_limit(self) -> bool:
        """Then it would go no faster on an empty node, whether it now waits throttled or in the run queue."""
        return bool(self.cpu_limit_cores and (self.cpu_used_cores or 0) >= LIMIT_USED_UP * self.cpu_limit_cores)


class ThreadState(msgspec.Struct, frozen=True, kw_only=True):
    tid: int
    name: str
    cpu_pct: float
    run_queue_pct: float | None
    usual_state: str  # running, sleeping, disk or stopped
    usual_wait_channel: str | None


class ProcessHost(msgspec.Struct, frozen=True, kw_only=True):
    cpu_used_cores: float | None = None
    thread_count: int | None = None
    threads: tuple[ThreadState, ...] = ()
    workers: int | None = None  # the usual number, while there are any
    workers_cpu_cores: float | None = None
    origin: Origin | None = None


class Activity(msgspec.Struct, frozen=True, kw_only=True):
    """How the trace ended for a process."""

    quiet_s: float = 0.0  # traced time since a call last returned; time that was not traced does not count
    waiting_in: str | None = None  # the call that has been in flight for longest
    waiting_s: float | None = None
    longest_pause_s: float = 0.0  # the longest quiet time between two calls
    called: bool = False
