"""Reads a source in a thread of its own, so that a slow or paused screen never holds up the trace."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from kubectl_gpudebug.analysis.aggregate.single_calls import Call
from kubectl_gpudebug.analysis.live.watch import CurrentVerdict, Watch
from kubectl_gpudebug.analysis.model.summary import Summary, Window
from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.records.totals import Interval

_RECENT_INTERVALS = 4


@dataclass(frozen=True)
class Snapshot:
    summary: Summary  # its figures alone: the verdict is in `current`
    current: CurrentVerdict
    recent: Window
    gpu_samples: dict[str, tuple[GpuSample, ...]]
    blind_spots: dict[str, str]
    last_calls: EventBatch
    decode: Callable[[EventBatch], list[Call]]


class Feed:
    def __init__(self, source: RecordSource, watch: Watch | None = None) -> None:
        self.intervals = 0
        self.failure: Exception | None = None
        self._source = source
        self._watch = watch or Watch()
        self._fold = self._watch.fold
        self._recent: deque[Interval] = deque(maxlen=_RECENT_INTERVALS)
        self._lock = threading.Lock()

    def start(self, on_end: Callable[[], object]) -> None:
        threading.Thread(target=self._read, args=(on_end,), name="records", daemon=True).start()

    def stop(self) -> None:
        self._source.stop()

    def summary(self) -> Summary:
        with self._lock:
            return self._fold.summary()

    def snapshot(self) -> Snapshot:
        fold = self._fold
        with self._lock:
            return Snapshot(
                summary=fold.evidence().summary,
                current=self._watch.current,
                recent=fold.window(self._recent),
                gpu_samples={uuid: tuple(gpu.history) for uuid, gpu in fold.gpus.by_uuid.items()},
                blind_spots=dict(fold.blind_spots),
                last_calls=fold.calls.last,
                decode=self._decode,
            )

    def _decode(self, batch: EventBatch) -> list[Call]:
        with self._lock:
            return list(self._fold.decode(batch))

    def _read(self, on_end: Callable[[], object]) -> None:
        try:
            for record in self._source:
                with self._lock:
                    self._watch.add(record)
                    if isinstance(record, Interval):
                        self.intervals += 1
                        # Between the windows of a partial trace, the last rates stay on the screen.
                        if not record.processes or any(totals.traced_ns for totals in record.processes):
                            self._recent.append(record)
        except Exception as error:
            self.failure = error
        finally:
            on_end()
