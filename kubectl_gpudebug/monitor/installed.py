"""What `monitor status` reports. The fields are its JSON: add, never rename."""

import msgspec


class Problem(msgspec.Struct, frozen=True):
    cause: str
    next_step: str


class MonitorPod(msgspec.Struct, frozen=True):
    name: str
    node: str | None
    ready: bool
    state: str
    restarts: int
    problem: Problem | None


class Monitor(msgspec.Struct, frozen=True):
    namespace: str
    image: str
    healthy: bool  # it selects a node, and each of them has a ready pod with the current settings
    desired: int | None  # None until the controller has seen the current settings
    ready: int
    up_to_date: int
    pods: tuple[MonitorPod, ...]
    problem: Problem | None  # what keeps pods from being made


class Survey(msgspec.Struct, frozen=True):
    monitors: tuple[Monitor, ...]
    unmonitored_gpu_nodes: tuple[str, ...] | None  # None without the right to list nodes
