"""How far the records that have arrived lag behind the trace, as they do over a slow link."""

import math

from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import TraceStart
from kubectl_gpudebug.text import units

_OVERDUE_S = 3.0  # after the trace's end: detaching takes a moment
_LATE_S = 10.0  # during the trace


class Backlog:
    """Pure: the clock is passed in."""

    def __init__(self, duration_s: float | None) -> None:
        self.received_bytes = 0
        self._duration_s = duration_s or math.inf
        self._started_s = math.inf
        self._start_ns = 0
        self._arrived_s = 0.0

    def add(self, record: Record, now_s: float) -> None:
        if isinstance(record, TraceStart):
            self._started_s, self._start_ns = now_s, record.at_ns
        elif isinstance(record, Interval):
            self._arrived_s = (record.end_ns - self._start_ns) / 1e9

    def stop(self, now_s: float) -> None:
        self._duration_s = min(self._duration_s, max(0.0, now_s - self._started_s))

    def is_overdue(self, now_s: float) -> bool:
        return now_s - self._started_s > self._duration_s + _OVERDUE_S

    def describe(self, now_s: float) -> str | None:
        """None while there is nothing to explain."""
        if self.is_overdue(now_s):
            what, traced_s = "Waiting for the rest of the trace", self._duration_s
        elif (traced_s := min(now_s - self._started_s, self._duration_s)) - self._arrived_s > _LATE_S:
            what = "The trace is arriving late"
        else:
            return None
        arrived = f"{min(self._arrived_s, traced_s):.1f} of {traced_s:.1f} s"
        return f"{what}: {arrived} are here ({units.size(self.received_bytes)} so far)"
