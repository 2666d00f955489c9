"""The host's side of the target: what its container and processes used, and where the processes came from."""

from kubectl_gpudebug.records.base import Fact, Part, Record


class ThreadLoad(Part, frozen=True):
    """A thread that is worth a look: it calls CUDA, leads its process or is busy."""

    tid: int  # as the target's container sees it
    name: str
    state: str  # the letter in /proc, at the end of the sample
    wait_channel: str | None = None
    cpu_ns: int = 0
    run_queue_ns: int | None = None


class ProcessLoad(Part, frozen=True):
    process: int
    cpu_ns: int = 0
    thread_count: int = 0
    threads: tuple[ThreadLoad, ...] = ()
    workers: int = 0  # descendants, such as a data loader's
    workers_cpu_ns: int = 0


class ProgramLoad(Part, frozen=True):
    """Processes of the container that share a name and make no CUDA call, such as a compiler."""

    name: str
    count: int
    cpu_ns: int


class HostSample(Record, frozen=True):
    """Counters are differences over the sample. The network's are the pod's, or the node's with `host_network`."""

    start_ns: int
    end_ns: int
    cpu_limit_cores: float | None = None  # None: no limit
    cpus: int | None = None  # that the container may run on
    cpu_ns: int | None = None
    periods: int | None = None
    throttled_periods: int | None = None
    run_queue_ns: int | None = None
    thread_count: int | None = None
    disk_read_bytes: int | None = None
    disk_written_bytes: int | None = None
    network_received_bytes: int | None = None
    network_sent_bytes: int | None = None
    host_network: bool = False
    shm_used_bytes: int | None = None
    shm_total_bytes: int | None = None
    processes: tuple[ProcessLoad, ...] = ()
    programs: tuple[ProgramLoad, ...] = ()
    throttled_ns: int | None = None  # summed over the CPUs on which a thread was held back
    throttled_before_pct: float | None = None  # of the periods from the container's start to the tracer's
    tracer_cpu_ns: int | None = None  # what the agent took from a quota that it shares with the target and that ran out


class Connection(Part, frozen=True):
    address: str  # of the peer
    port: int
    count: int = 1
    inbound: bool = False  # the peer connected to us, and `port` is the one that it connected to


class Origin(Fact, frozen=True):
    """Where a process came from and whom it talks to. Sent again when that changes."""

    process: int
    executable: str | None = None
    sha256: str | None = None
    parents: tuple[str, ...] = ()  # their commands, nearest first; outside the target, only their names
    age_s: float | None = None
    connections: tuple[Connection, ...] | None = None
    listening_ports: tuple[int, ...] | None = None
    transports: tuple[str, ...] = ()  # that NCCL can be using, by what is open: infiniband, efa, socket, shared-memory
    numerical_libraries: tuple[str, ...] = ()  # that it maps, such as cublas or torch

    may_hold_secrets = True

    def key(self) -> tuple[int | None, object]:
        return self.process, None
