"""What the live view holds between frames: the last snapshot, its history, and what the user chose."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from kubectl_gpudebug.analysis.fleet.snapshot import Fleet, GpuPod, PendingPod
from kubectl_gpudebug.views.top.cells import is_stale
from kubectl_gpudebug.views.top.fields import NODES, PENDING, PODS
from kubectl_gpudebug.views.top.plain import Look
from kubectl_gpudebug.views.top.table import Field, Table

TABLES: tuple[Table[Any], ...] = (PODS, NODES, PENDING)
SPARK_STEP_S = 2.0
SPARK_MARKS = 60
_MARKS_HELD = 2


class State:
    def __init__(self, fleet: Fleet, look: Look, title: str, clock_s: Callable[[], float], *, one_pod: bool) -> None:
        self.title = title
        self.one_pod = one_pod
        self.table: Table[Any] = NODES if look.by_node else PODS
        self.filter = ""
        self.reverse = False
        self.detailed = one_pod
        self.failure = ""  # why there is no newer snapshot
        self.first_row = 0
        self.history: dict[Hashable, deque[float | None]] = {}
        self.rows: Sequence[Any] = ()
        self.fields: list[Field[Any]] = []
        self.position = 0
        self._namespaces = look.namespaces
        self._sorts = {self.table.name: look.sort}
        self._selected: Hashable | None = None  # None until the user moves: the top row, whichever that is
        self._clock_s = clock_s
        self._marked_at_s = clock_s() - SPARK_STEP_S
        self.fleet, self._taken_at_s = fleet, clock_s()
        self.take(fleet)

    @property
    def since_s(self) -> float:
        return self._clock_s() - self._taken_at_s

    @property
    def sort(self) -> str:
        return self._sorts.get(self.table.name, "")

    @property
    def row(self) -> Any:
        """None if the table is empty, or the pod that is open has gone."""
        if not self.rows or (self.detailed and self._selected not in (None, self._identity_at(self.position))):
            return None
        return self.rows[self.position]

    @property
    def pod(self) -> GpuPod | PendingPod | None:
        return None if self.table is NODES else self.row

    def take(self, fleet: Fleet) -> None:
        """The same snapshot again is no news, so it goes on ageing."""
        if fleet is not self.fleet:
            self.fleet, self._taken_at_s = fleet, self._clock_s()
        self.failure = ""
        if self.one_pod:
            self.table = PENDING if fleet.pending else PODS
        self._mark_history()
        self._arrange()

    def show(self, table: Table[Any]) -> None:
        if not self.one_pod:
            self.table, self.filter, self.reverse, self.detailed = table, "", False, False
            self._from_the_top()

    def set_filter(self, text: str) -> None:
        self.filter = text
        self._from_the_top()

    def step_sort(self, step: int) -> None:
        keys = ["", *(field.key for field in self.fields)]
        self._sorts[self.table.name] = keys[((keys.index(self.sort) if self.sort in keys else 0) + step) % len(keys)]
        self.reverse = False
        self._from_the_top()

    def turn_round(self) -> None:
        self.reverse = not self.reverse
        self._from_the_top()

    def move(self, step: int) -> None:
        if self.detailed:
            self.first_row = max(0, self.first_row + step)
        elif self.rows:
            self.position = max(0, min(self.position + step, len(self.rows) - 1))
            self._selected = self._identity_at(self.position)

    def set_detailed(self, wanted: bool) -> None:
        if not self.one_pod and wanted != self.detailed and (self.pod or not wanted):
            self.move(0)
            self.detailed, self.first_row = wanted, 0

    def _identity_at(self, position: int) -> Hashable:
        return self.table.identity(self.rows[position])

    def _from_the_top(self) -> None:
        self._selected, self.position, self.first_row = None, 0, 0
        self._arrange()

    def _arrange(self) -> None:
        every = self.table.rows(self.fleet)
        self.fields = self.table.shown(every, namespaces=self._namespaces)
        self.rows = self.table.sorted(self.table.matching(every, self.filter), self.sort, reverse=self.reverse)
        nearest = max(0, min(self.position, len(self.rows) - 1))
        identities = enumerate(map(self.table.identity, self.rows))
        self.position = next((at for at, identity in identities if identity == self._selected), nearest)

    def _mark_history(self) -> None:
        """A mark every two seconds. A long time without a snapshot is left blank."""
        steps = int((self._clock_s() - self._marked_at_s) / SPARK_STEP_S + 1e-6)
        if not steps:
            return
        self._marked_at_s += steps * SPARK_STEP_S
        missed, since_s = min(steps - 1, SPARK_MARKS), self.since_s
        history = {}
        for table in TABLES[:2]:
            for row in table.rows(self.fleet):
                identity, figure = table.identity(row), row.figures.utilization_pct
                if marks := self.history.get(identity):
                    marks.extend([marks[-1] if missed <= _MARKS_HELD else None] * missed)
                marks = history[identity] = marks or deque(maxlen=SPARK_MARKS)
                marks.append(figure.value if figure and not is_stale(figure, since_s) else None)
        self.history = history
