"""What `top` shows: the cluster's GPU pods and nodes at one moment. Unknown is None, and all text is untrusted."""

from typing import Literal

import msgspec

Source = Literal["monitor", "dcgm", "nvml"]
AllocationKind = Literal["whole", "mig", "shared", "claim"]


class Part(msgspec.Struct, frozen=True, gc=False):
    pass


class Figure(Part, frozen=True):
    value: float
    source: Source
    age_s: float | None
    """At most this old, the source's own collection interval included. None where nothing tells, as in a file."""
    shared: bool = False
    """It is the whole device's, and other pods may use that device."""


class Figures(Part, frozen=True):
    """Of one GPU, or of several: then the mean utilisation, the highest temperature and the sum of the rest."""

    utilization_pct: Figure | None = None
    memory_used_bytes: Figure | None = None
    memory_total_bytes: Figure | None = None
    power_w: Figure | None = None
    temperature_c: Figure | None = None


class Counters(Part, frozen=True):
    """What only DCGM measures."""

    engine_active_pct: Figure | None = None
    sm_active_pct: Figure | None = None
    sm_occupancy_pct: Figure | None = None
    tensor_active_pct: Figure | None = None
    dram_active_pct: Figure | None = None
    pcie_tx_bytes_per_s: Figure | None = None
    pcie_rx_bytes_per_s: Figure | None = None
    pcie_replays: Figure | None = None
    correctable_remapped_rows: Figure | None = None
    uncorrectable_remapped_rows: Figure | None = None
    row_remap_failure: Figure | None = None
    last_xid: Figure | None = None
    """The code of the last Xid error, however old; 0 for none."""


class Gpu(Part, frozen=True):
    """A device or a MIG slice of one. A slice has its parent's UUID."""

    uuid: str
    name: str = ""
    index: int | None = None
    mig_profile: str = ""
    mig_instance: str = ""
    shared: bool = False
    figures: Figures = Figures()
    counters: Counters = Counters()


class Allocation(Part, frozen=True):
    """What a pod asked Kubernetes for."""

    kind: AllocationKind
    resource: str
    """Such as nvidia.com/gpu. For a claim, its driver, or its device class until it is allocated."""
    count: int | None
    containers: tuple[str, ...] = ()
    shared: bool = False
    """Other pods may get the same device: true of every share, and of some slices and claims."""


class Activity(Part, frozen=True):
    """CUDA calls, which only the monitor sees."""

    launches_per_s: Figure | None = None
    htod_bytes_per_s: Figure | None = None
    dtoh_bytes_per_s: Figure | None = None
    errors: Figure | None = None
    """Failed calls since the monitor met the pod, without mere answers such as "not ready"."""
    estimated: bool = False
    """The monitor traced part of the time, and the rates are scaled up."""


class ActiveFinding(Part, frozen=True):
    id: str
    severity: str


class Process(Part, frozen=True):
    pid: int
    container: str = ""
    command: str = ""
    gpu_uuid: str = ""
    memory_used_bytes: Figure | None = None


class GpuPod(Part, frozen=True):
    namespace: str
    name: str
    node: str = ""
    uid: str = ""
    status: str = ""
    """Running, Terminating, or a container's trouble such as CrashLoopBackOff. Empty with no cluster."""
    model: str = ""
    """From a source, or else from the node's labels."""
    allocations: tuple[Allocation, ...] = ()
    """Empty with no cluster, and for a pod that a source sees on a GPU that it did not ask for."""
    gpus: tuple[Gpu, ...] = ()
    """Empty when no source covers the pod."""
    figures: Figures = Figures()
    activity: Activity = Activity()
    findings: tuple[ActiveFinding, ...] = ()
    """The most important first."""
    processes: tuple[Process, ...] = ()


class PendingPod(Part, frozen=True):
    namespace: str
    name: str
    reason: str
    message: str = ""
    node: str = ""
    allocations: tuple[Allocation, ...] = ()
    waiting_s: float | None = None


class GpuNode(Part, frozen=True):
    """The counts are in the units that the node offers: GPUs, slices or shares."""

    name: str
    status: str = ""
    """Ready or NotReady, with ",SchedulingDisabled" as in kubectl. Empty when nodes cannot be read."""
    model: str = ""
    capacity: int | None = None
    allocated: int = 0
    """To the pods in view."""
    free: int | None = None
    """Allocated to nobody. None unless every pod of the cluster is in view."""
    idle: int | None = None
    """Devices that a pod holds and that do no work. None without utilisation figures."""
    pods: int = 0
    gpus: tuple[Gpu, ...] = ()
    figures: Figures = Figures()


class Note(Part, frozen=True):
    """Why something is missing. One note stands for all the nodes with the same trouble."""

    id: str
    cause: str
    next_step: str
    nodes: tuple[str, ...] = ()


class SourceUse(Part, frozen=True):
    source: Source
    answered: int
    asked: int


class Fleet(Part, frozen=True):
    pods: tuple[GpuPod, ...] = ()
    pending: tuple[PendingPod, ...] = ()
    nodes: tuple[GpuNode, ...] = ()
    sources: tuple[SourceUse, ...] = ()
    notes: tuple[Note, ...] = ()
