"""What holds a job's loading up, and what would cure that within the CPUs that it has."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from kubectl_gpudebug.analysis.catalog.stack_signs import LOADER_WORKER
from kubectl_gpudebug.analysis.catalog.stall_fixes import LOADER_SETTINGS, Framework
from kubectl_gpudebug.analysis.causes.stack_meaning import has_frame
from kubectl_gpudebug.analysis.model.host import BUSY_CORES, HostSummary, ProcessHost
from kubectl_gpudebug.analysis.model.stacks import StallCause
from kubectl_gpudebug.text import units

Source = Literal["CPU", "disk", "network", "waits"]

LEAST_BYTES_PER_S = 1 << 20
SATURATED_CORES = 0.8  # for each worker
SHM_FULL_SHARE = 0.8
LEAST_RESTART_SHARE = 0.3

_BY_STATE: dict[str | None, Source] = {"running": "CPU", "reading": "disk", "socket": "network"}
_DATA_LOADER = re.compile(r"/torch/utils/data/dataloader\.py:|DataLoaderIter")
_WAITS_FOR_WORKERS = re.compile(r"dataloader\.py:.*_get_data$|_MultiProcessingDataLoaderIter")
_RESTARTS_WORKERS = re.compile(r"/multiprocessing/popen_\w+\.py:|_shutdown_workers$")
_ITERABLE = re.compile(r"_IterableDatasetFetcher")
_NEARER: dict[Source | None, str] = {
    "disk": " Or put the data on faster storage, such as a local SSD.",
    "network": " Or cache the data locally.",
}


@dataclass(frozen=True)
class Loading:
    stalls: StallCause | None  # None without stacks
    host: HostSummary
    own: ProcessHost
    framework: Framework
    ranks: int  # that share the container's CPUs

    @property
    def shows_without_stacks(self) -> bool:
        """Traffic alone does not: a loader that keeps up reads as much."""
        return self._waits_for_disk or self._cores_per_worker >= SATURATED_CORES

    @property
    def source(self) -> Source | None:
        if self._loaders_state:
            return _BY_STATE.get(self._loaders_state, "waits")
        if self._waits_for_disk:
            return "disk"
        if (self._cores_per_worker if self._workers else self.own.cpu_used_cores or 0) >= SATURATED_CORES:
            return "CPU"
        disk, network = self.host.disk_read_bytes_per_s or 0, downloaded_bytes_per_s(self.host)
        return ("disk" if disk > network else "network") if max(disk, network) >= LEAST_BYTES_PER_S else None

    def evidence(self) -> Iterator[str]:
        parts = ["; ".join(filter(None, (cpu_use(self.own, self._workers), *traffic(self.host))))]
        if self._restarts_workers:
            parts.insert(0, "The time goes into starting or stopping workers")
        elif self.source not in (None, "waits"):
            parts.insert(0, f"Loading is {'' if self._loaders_state else 'probably '}held up by the {self.source}")
        yield units.capitalized(": ".join(filter(None, parts)))
        if self._shm_is_full:
            yield f"/dev/shm holds {units.size(self.host.shm_used_bytes)} of {units.size(self.host.shm_total_bytes)}"

    def fix(self) -> str:
        shm = " Workers pass batches through /dev/shm: mount a larger emptyDir with medium: Memory there."
        return self._fix() + shm * self._shm_is_full

    def _fix(self) -> str:
        workers, cpus = self._workers, self._cpus
        if self._restarts_workers:
            return f"The workers are started anew for each epoch. Keep them: {self._settings[1]}."
        if workers is None:  # a profile shows that there are some, but not how many, nor the CPUs
            return (
                "The loader's workers do not keep up. Raise num_workers if CPUs are free, or make each sample cheaper."
            )
        wanted = max(4, 2 * workers)
        room = max(1, int(cpus / self.ranks)) if cpus else wanted
        if self.source not in ("CPU", None) and (self._loaders_state or self._waits_for_disk):
            why = " They mostly wait, so there can be more of them than CPUs." * (wanted > room)
            return f"{self._in_parallel(wanted)}.{why}{_NEARER.get(self.source, '')}"
        cheaper = f"{'that line' if self.stalls else 'each sample'} cheaper, or do its work ahead of time or on the GPU"
        if not cpus:
            return f"{self._in_parallel(wanted)}. Or make {cheaper}."
        may_use = f"{_cpus(cpus)}{f' for {self.ranks} ranks' * (self.ranks > 1)}"
        if room > workers and cpus > 1:
            return f"{self._in_parallel(min(wanted, room))}. The job may use {may_use}. Or make {cheaper}."
        rests = workers and not self._uses_data_loader and self._cores_per_worker < SATURATED_CORES
        ahead = "Ask for the next batch before this one is used, so that the GPU works meanwhile. " if rests else ""
        more = "raise resources.limits.cpu" if cpus == self.host.cpu_limit_cores else "find it more CPUs"
        return f"{ahead}Make {cheaper}. More workers will not help with {may_use}, unless you {more}."

    @property
    def _restarts_workers(self) -> bool:
        starting = self.stalls and self.stalls.awaited and self.stalls.awaited.starting
        return bool(starting or self._share_of(_RESTARTS_WORKERS) >= LEAST_RESTART_SHARE) and self._uses_data_loader

    @property
    def _loaders_state(self) -> str | None:
        """Of the thread or the workers that load, if they were sampled."""
        if self.stalls and self.stalls.awaited:
            return self.stalls.awaited.state
        return self.stalls.state if self.stalls and not self._shows(_WAITS_FOR_WORKERS) else None

    def _in_parallel(self, count: int) -> str:
        setting = self._settings[0].format(workers=count)
        if self._uses_data_loader:
            awaited = self.stalls.awaited.sites[0].stack if self.stalls and self.stalls.awaited else ()
            split = (
                ", with the IterableDataset split among them"
                if self._shows(_ITERABLE) or has_frame(awaited, _ITERABLE)
                else ""
            )
            return f"{'Add workers' if self._workers else 'Load batches in parallel'}: {setting}{split}"
        helpers = (
            "threads" if self.source in ("disk", "network", "waits") or self.framework == "native" else "processes"
        )
        if self._workers or (self.stalls and self.stalls.awaited):
            return f"Prepare batches ahead while the GPU works, in {count} {helpers}"
        example = (
            f", as {setting} does" if self.framework in ("PyTorch", "Lightning") and helpers == "processes" else ""
        )
        return f"Load the next batches in {count} other {helpers} while the GPU works{example}"

    @property
    def _settings(self) -> tuple[str, str]:
        return LOADER_SETTINGS.get(self.framework, LOADER_SETTINGS["PyTorch"])

    @property
    def _uses_data_loader(self) -> bool:
        awaited = self.stalls and self.stalls.awaited
        return self._shows(_DATA_LOADER) or bool(awaited and has_frame(awaited.sites[0].stack, LOADER_WORKER))

    @property
    def _workers(self) -> int | None:
        """A process that loads by itself may have children for other things."""
        awaited = self.stalls and self.stalls.awaited
        in_workers = not self.stalls or self._shows(_WAITS_FOR_WORKERS) or (awaited and awaited.thread is None)
        return ((awaited and awaited.workers) or self.own.workers) if in_workers else 0

    @property
    def _cpus(self) -> float | None:
        return min(filter(None, (self.host.cpu_limit_cores, self.host.cpus)), default=None)

    @property
    def _cores_per_worker(self) -> float:
        return (self.own.workers_cpu_cores or 0) / self.own.workers if self.own.workers else 0.0

    @property
    def _waits_for_disk(self) -> bool:
        return any(thread.usual_state == "disk" for thread in self.own.threads)

    @property
    def _shm_is_full(self) -> bool:
        total_bytes = self.host.shm_total_bytes
        return bool(total_bytes and (self.host.shm_used_bytes or 0) >= SHM_FULL_SHARE * total_bytes)

    def _shows(self, pattern: re.Pattern[str]) -> bool:
        return self._share_of(pattern) >= 0.5

    def _share_of(self, pattern: re.Pattern[str]) -> float:
        stacks = self.stalls.stacks if self.stalls else ()
        return sum(ns for stack, ns in stacks if has_frame(stack, pattern)) / max(1, sum(ns for _, ns in stacks))


def downloaded_bytes_per_s(host: HostSummary) -> float:
    """Collectives send as much as they receive, and the node's traffic is not the pod's."""
    if host.host_network:
        return 0.0
    return max(0.0, (host.network_received_bytes_per_s or 0) - (host.network_sent_bytes_per_s or 0))


def traffic(host: HostSummary) -> list[str]:
    rates = (("read {} from disk", host.disk_read_bytes_per_s or 0), ("downloaded {}", downloaded_bytes_per_s(host)))
    return [f"the job {text.format(units.throughput(rate))}" for text, rate in rates if rate >= LEAST_BYTES_PER_S]


def cpu_use(own: ProcessHost, workers: int | None) -> str:
    if workers:
        who = units.counted(workers, "worker process", "worker processes")
        return f"{who} used {units.cores(own.workers_cpu_cores)} CPUs"
    if own.cpu_used_cores is None:
        return ""
    used = f"the process used {units.cores(own.cpu_used_cores)} CPUs"
    if not own.workers and (own.workers_cpu_cores or 0) >= BUSY_CORES:  # they come and go between two samples
        return f"{used}, and short-lived children {units.cores(own.workers_cpu_cores)}"
    return used + " and has no workers" * (own.workers == 0)


def _cpus(cpus: float) -> str:
    return f"{cpus:g} CPU{'s' * (cpus != 1)}"
