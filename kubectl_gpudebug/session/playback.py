"""A saved stream of records, at the pace at which it was made."""

import math
import time
from collections.abc import Callable, Iterator

from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import TraceEnd

_POLL_S = 0.05
_LONGEST_INTERVAL_S = 5.0  # a longer one is time in which the agent did not run


class Playback:
    """A `RecordSource`. With `stays_open` it keeps back the end until it is stopped, so that a view stays up."""

    def __init__(
        self,
        source: RecordSource,
        speed: float,
        label: str,
        *,
        stays_open: bool = False,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.paused = False
        self.stopped = False
        self._source = source
        self._speed = speed
        self._label = label
        self._stays_open = stays_open
        self._clock = clock
        self._sleep = sleep
        self._at_end = False

    @property
    def status(self) -> str:
        if self._at_end:
            return f"{self._label} ENDED (q leaves)"
        if self.paused:
            return f"{self._label} PAUSED"
        return self._label if self._speed in (1, math.inf) else f"{self._label} {self._speed:g}x"

    def __iter__(self) -> Iterator[Record]:
        due = self._clock()
        for record in self._source:
            if isinstance(record, Interval):
                length_s = min(max(0, record.end_ns - record.start_ns) / 1e9, _LONGEST_INTERVAL_S)
                due = self._wait_until(due + length_s / self._speed)
            elif isinstance(record, TraceEnd) and self._stays_open:
                self._at_end = True
                self._wait_until(math.inf)
            yield record

    def stop(self) -> None:
        self.stopped = True
        self._source.stop()

    def _wait_until(self, due: float) -> float:
        """Returns the time from which the next wait counts."""
        while not self.stopped:
            if self.paused:
                self._sleep(_POLL_S)
                due = max(due, self._clock())
            elif (left_s := due - self._clock()) > 0:
                self._sleep(min(left_s, _POLL_S))
            else:
                break
        return due
