"""How large a trace's launches are, which tells a larger batch from slower kernels."""

import math
import random

from kubectl_gpudebug.records.events import EVENT, Event, EventBatch

_SAMPLES_PER_BATCH = 128
_ENOUGH_SAMPLES = 4096  # for a few percent; after them, a long or busy trace should cost little
_LATER_SAMPLES_PER_BATCH = 16


class LaunchSize:
    def __init__(self) -> None:
        self._random = random.Random(0)  # a fixed stride could keep time with the job's steps
        self._log_sum = self._weight = 0.0
        self._sampled = 0

    def add(self, batch: EventBatch) -> None:
        most = _SAMPLES_PER_BATCH if self._sampled < _ENOUGH_SAMPLES else _LATER_SAMPLES_PER_BATCH
        chosen = range(len(batch)) if len(batch) <= most else self._random.choices(range(len(batch)), k=most)
        self._sampled += len(chosen)
        weight = len(batch) / max(1, len(chosen))
        for index in chosen:
            event = Event._make(EVENT.unpack_from(batch.packed, index * EVENT.size))
            if threads := event.grid_x * event.grid_y * event.grid_z * event.block_x * event.block_y * event.block_z:
                self._log_sum += weight * math.log(threads)
                self._weight += weight

    @property
    def threads(self) -> int | None:
        """The geometric mean, since a step's kernels differ by orders of magnitude."""
        return round(math.exp(self._log_sum / self._weight)) if self._weight else None
