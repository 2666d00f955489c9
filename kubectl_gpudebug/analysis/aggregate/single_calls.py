"""Single calls, decoded for those who want to read them."""

from collections.abc import Iterator

import msgspec

from kubectl_gpudebug.analysis.aggregate.launch_size import LaunchSize
from kubectl_gpudebug.analysis.aggregate.processes import Processes
from kubectl_gpudebug.records.apis import SIZED_OPERATIONS, Layer, Operation, api_at
from kubectl_gpudebug.records.events import DIRECTIONS, Event, EventBatch, EventFlag
from kubectl_gpudebug.records.totals import Direction, ErrorTotals
from kubectl_gpudebug.records.trace import TraceStart

LAST_CALLS = 2000
_MAX_ERROR_NAMES = 1024

_CAPTURED, _UNTIMED = EventFlag.CAPTURED.value, EventFlag.UNTIMED.value


class Call(msgspec.Struct, frozen=True, kw_only=True):
    at_s: float  # since the trace began
    pid: int | None
    tid: int
    api: str
    operation: Operation
    kernel: str | None
    named: bool | None
    handle: str | None
    grid: tuple[int, int, int] | None
    block: tuple[int, int, int] | None
    stream: str
    bytes: int | None
    direction: Direction | None
    captured: bool
    duration_ns: int | None
    code: int | None
    error: str | None


class Calls:
    """Keeps the last calls packed, so that a busy job costs no Python work for each."""

    def __init__(self, processes: Processes) -> None:
        self.last = EventBatch(b"")
        self.launch_size = LaunchSize()
        self._processes = processes
        self._error_names: dict[tuple[Layer, int], str] = {}

    def add(self, batch: EventBatch) -> None:
        self.last = EventBatch(self.last.packed + batch.last(LAST_CALLS).packed).last(LAST_CALLS)
        self.launch_size.add(batch)

    def learn(self, error: ErrorTotals, start: TraceStart) -> None:
        if len(self._error_names) < _MAX_ERROR_NAMES:
            self._error_names[api_at(start.apis, error.api).layer, error.code] = error.name[:100]

    def decode(self, batch: EventBatch, start: TraceStart) -> Iterator[Call]:
        return (self._decode(event, start) for event in batch)

    def _decode(self, event: Event, start: TraceStart) -> Call:
        api = api_at(start.apis, event.api)
        launch = api.operation == "launch"
        kernel = self._processes.names.find(event.process, event.subject) if launch else None
        returned = not event.flags & _UNTIMED
        direction = DIRECTIONS[event.direction] if event.direction < len(DIRECTIONS) else "unknown"
        return Call(
            at_s=(event.start_ns - start.at_ns) / 1e9,
            pid=self._processes.pid_of(event.process),
            tid=event.tid,
            api=api.name,
            operation=api.operation,
            kernel=kernel.name if kernel else None,
            named=kernel.named if kernel else None,
            handle=f"{event.subject:#x}" if launch or api.operation == "graph" else None,
            grid=(event.grid_x, event.grid_y, event.grid_z) if launch else None,
            block=(event.block_x, event.block_y, event.block_z) if launch else None,
            stream=f"{event.stream:#x}",
            bytes=event.subject if api.operation in SIZED_OPERATIONS else None,
            direction=direction if api.operation == "copy" else None,
            captured=bool(event.flags & _CAPTURED),
            duration_ns=event.duration_ns if returned else None,
            code=event.code if returned else None,
            error=self._error_names.get((api.layer, event.code)) if returned and event.code else None,
        )
