"""What Kubernetes says a job's pods are, and should be."""

from typing import Literal

import msgspec

PodState = Literal["running", "pending", "crashed", "terminating", "finished"]


class Member(msgspec.Struct, frozen=True, kw_only=True):
    pod: str
    node: str | None = None
    index: int | None = None  # in an indexed Job or a StatefulSet
    state: PodState = "running"
    detail: str = ""  # such as CrashLoopBackOff


class Roster(msgspec.Struct, frozen=True, kw_only=True):
    namespace: str
    name: str  # the selector, or TYPE/NAME
    members: tuple[Member, ...]
    owner: str | None = None  # the TYPE/NAME that says how many pods there should be
    wanted: int | None = None
    missing_indexes: tuple[int, ...] = ()
    left_out: tuple[str, ...] = ()  # pods that finished, were replaced, or have no GPU
