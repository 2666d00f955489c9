"""The samples of all the containers on a node, for whoever scrapes or pushes them."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kubectl_gpudebug import __version__
from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.exporter.samples import Sample, label
from kubectl_gpudebug.monitor.exporter.sink import Sink as Sink
from kubectl_gpudebug.records.trace import Target

MAX_CONTAINER_SERIES = 1000
MAX_NODE_SERIES = 20_000
_MAX_ENDED = 64
_ENDED_FOR_S = 300


@dataclass
class Reader:
    """A reader that comes back, and works out increases. It holds the times of its last two reads.

    An increase takes two samples. So such a reader first sees a new counter of faults at 0, and sees it twice more
    after its container has ended: the error that kills a container is often its first.
    """

    last_s: float | None = None
    before_last_s: float | None = None


class Exporter:
    def __init__(self, node: str | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        self.node = node or os.environ.get("NODE_NAME")
        self._clock = clock
        self._lock = threading.Lock()
        self._sinks: dict[tuple[str, ...], Sink] = {}
        self._ended: deque[tuple[float, list[Sample]]] = deque(maxlen=_MAX_ENDED)

    def open(self, target: Target) -> Sink:
        """A restarted container takes over its predecessor's series."""
        sink = Sink(target, self._clock, self._close)
        with self._lock:
            self.node = self.node or target.node
            self._sinks[sink.labels] = sink
        return sink

    def samples(self, reader: Reader | None = None) -> list[Sample]:
        now_s = self._clock()
        with self._lock:
            while self._ended and self._ended[0][0] < now_s - _ENDED_FOR_S:
                self._ended.popleft()
            sinks, ended = list(self._sinks.values()), list(self._ended)
        gpu_users = Counter(uuid for sink in sinks for uuid in sink.gpu_uuids())
        allowance = min(MAX_CONTAINER_SERIES, MAX_NODE_SERIES // max(1, len(sinks)))
        samples, omitted = [], 0
        for sink in sinks:
            left = allowance
            for sample in sink.samples(gpu_users):
                left -= sample.series
                if left >= 0:
                    samples.append(sample)
            omitted += max(0, -left)
        if reader:
            samples = _for_increases(samples, ended, reader)
            reader.before_last_s, reader.last_s = reader.last_s or now_s, now_s
        return [*self._own(len(sinks), omitted), *samples]

    def _close(self, sink: Sink) -> None:
        faults = [sample for sample in sink.samples(Counter()) if sample.born_s is not None and sample.value]
        with self._lock:
            if self._sinks.get(sink.labels) is sink:
                del self._sinks[sink.labels]
            if faults:
                self._ended.append((self._clock(), faults))

    def _own(self, containers: int, omitted: int) -> Iterator[Sample]:
        yield Sample(metrics.MONITOR_INFO, (label(self.node, longest=253), __version__), 1)
        yield Sample(metrics.MONITOR_CONTAINERS, (), containers)
        yield Sample(metrics.MONITOR_OMITTED, (), omitted)
        yield Sample(metrics.MONITOR_CPU, (), time.process_time())
        try:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            descriptors = len(os.listdir("/proc/self/fd"))
        except OSError:
            return
        yield Sample(metrics.MONITOR_MEMORY, (), pages * os.sysconf("SC_PAGE_SIZE"))
        yield Sample(metrics.MONITOR_DESCRIPTORS, (), descriptors)


def _for_increases(live: list[Sample], ended: list[tuple[float, list[Sample]]], reader: Reader) -> list[Sample]:
    last_s, before_last_s = reader.last_s, reader.before_last_s
    if last_s is None or before_last_s is None:
        return live
    series = {(sample.metric, sample.labels): sample for sample in live}
    # The oldest wins, so that a container that restarts quickly does not hide what its last run died of.
    for ended_s, faults in reversed(ended):
        if ended_s >= before_last_s:
            series.update({(sample.metric, sample.labels): sample for sample in faults})
    return [
        sample._replace(value=0) if sample.born_s is not None and sample.born_s > last_s else sample
        for sample in series.values()
    ]
