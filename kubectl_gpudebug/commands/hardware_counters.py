"""Adds DCGM's counters to a trace, if an exporter answers in the time that the trace takes anyway."""

import threading
from collections.abc import Callable, Iterator

from msgspec.structs import asdict

from kubectl_gpudebug.analysis.fleet.snapshot import Gpu
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.counters import GpuCounters, HardwareCounters
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.records.trace import TraceEnd


class WithCounters:
    def __init__(self, source: RecordSource, read: Callable[[], tuple[Gpu, ...]]) -> None:
        self._source = source
        self._gpus: tuple[Gpu, ...] = ()
        self.reader = threading.Thread(target=self._read, args=(read,), name="dcgm", daemon=True)
        self.reader.start()

    def __iter__(self) -> Iterator[Record]:
        for record in self._source:
            if isinstance(record, TraceEnd) and self._gpus:
                yield HardwareCounters(tuple(map(_counters, self._gpus)))
            yield record

    def stop(self) -> None:
        self._source.stop()

    def _read(self, read: Callable[[], tuple[Gpu, ...]]) -> None:
        self._gpus = read()


def _counters(gpu: Gpu) -> GpuCounters:
    """The record names its fields as the snapshot does. Those that are neither shares nor rates are whole numbers."""
    values = {
        name: figure.value if name.endswith(("_pct", "_per_s")) else round(figure.value)
        for name, figure in asdict(gpu.counters).items()
        if figure and name in GpuCounters.__struct_fields__
    }
    return GpuCounters(gpu.uuid, gpu.index, gpu.shared, **values)
