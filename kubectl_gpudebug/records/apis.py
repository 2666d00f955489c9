"""A traced function, as the other records refer to it: by its place in `TraceStart.apis`."""

from collections.abc import Sequence
from typing import Literal

from kubectl_gpudebug.records.base import Part

Layer = Literal["driver", "runtime", "nccl"]
Operation = Literal["launch", "graph", "copy", "memset", "sync", "alloc", "free", "collective", "capture", "other"]


class Api(Part, frozen=True):
    name: str  # without _v2, _ptsz and _ptds
    operation: Operation
    layer: Layer


UNKNOWN_API = Api("unknown", "other", "driver")
SIZED_OPERATIONS: tuple[Operation, ...] = ("copy", "memset", "alloc", "collective")


def api_at(apis: Sequence[Api], index: int) -> Api:
    return apis[index] if 0 <= index < len(apis) else UNKNOWN_API
