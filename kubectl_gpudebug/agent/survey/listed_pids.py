"""The PIDs that NVML last listed on the target's GPUs."""

from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.gpu import GpuSample


class ListedPids:
    def __init__(self) -> None:
        self._by_gpu: dict[str, set[int]] = {}  # replaced whole, since two threads use it

    def add(self, record: Record) -> None:
        if isinstance(record, GpuSample) and record.processes is not None:
            self._by_gpu = self._by_gpu | {record.uuid: {process.pid for process in record.processes}}

    def __contains__(self, pid: object) -> bool:
        return any(pid in pids for pids in self._by_gpu.values())
