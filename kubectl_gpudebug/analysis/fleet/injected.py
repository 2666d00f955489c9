"""What an agent that reads NVML alone adds to `top`'s snapshot of its pod."""

from collections.abc import Iterator

from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.gpus import GpuReadings
from kubectl_gpudebug.analysis.fleet import snapshot as fleet
from kubectl_gpudebug.analysis.fleet.gpus import total
from kubectl_gpudebug.analysis.fleet.snapshot import Figure, Figures, Fleet, GpuPod, Note
from kubectl_gpudebug.analysis.model.readings import Mean
from kubectl_gpudebug.analysis.summarize import Fold
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.totals import Interval

_RECENT_SAMPLES = 4
_PATIENCE_INTERVALS = 6  # the agent names a process soon after NVML lists it, but may have none to name


class Injected:
    def __init__(self) -> None:
        self._fold = Fold()
        self._sampled_at_s: dict[str, float] = {}
        self._intervals = 0  # since the first sample

    def add(self, record: Record, now_s: float) -> None:
        self._fold.add(record)
        if isinstance(record, GpuSample) and record.uuid in self._fold.gpus.by_uuid:
            self._sampled_at_s[record.uuid] = now_s
        elif isinstance(record, Interval) and self.has_figures:
            self._intervals += 1

    @property
    def has_probes(self) -> bool:
        return self._fold.start is not None and self._fold.start.attach_method != "none"

    @property
    def has_figures(self) -> bool:
        return bool(self._sampled_at_s)

    @property
    def trouble(self) -> str:
        """Why there are no figures, or no new ones."""
        if end := self._fold.end:
            return f"The agent has ended: {end.detail or end.reason}"
        return self._fold.blind_spots.get("nvml") or self._fold.blind_spots.get("nvml-gpus", "")

    @property
    def settled(self) -> bool:
        """Waiting longer would add nothing to a first look."""
        named = bool(self._fold.processes.listed) or self._intervals >= _PATIENCE_INTERVALS
        return self.has_probes or bool(self.trouble) or (self.has_figures and named)

    def added_to(self, snapshot: Fleet, now_s: float) -> Fleet:
        notes = [note for note in snapshot.notes if note.id not in ("no-source", "not-covered", "exporters-forbidden")]
        if self.trouble:
            notes.append(Note("agent", self.trouble, "Run top again for new figures."))
        pods = (self._covered(pod, now_s) if pod.uid == self._fold.target.uid else pod for pod in snapshot.pods)
        sources = (*snapshot.sources, fleet.SourceUse("nvml", int(not self.trouble), 1))
        return replace(snapshot, pods=tuple(pods), sources=sources, notes=tuple(notes))

    def _covered(self, pod: GpuPod, now_s: float) -> GpuPod:
        ages_s = {uuid: round(now_s - at_s, 1) for uuid, at_s in self._sampled_at_s.items()}
        gpus = tuple(self._gpu(self._fold.gpus.by_uuid[uuid], pod, age_s) for uuid, age_s in ages_s.items())
        return replace(
            pod,
            model=next((gpu.name for gpu in gpus), pod.model),
            gpus=gpus,
            figures=total(gpus),
            processes=tuple(self._processes(ages_s)),
        )

    def _gpu(self, readings: GpuReadings, pod: GpuPod, age_s: float) -> fleet.Gpu:
        details, last = readings.details, readings.history[-1]
        known = next((gpu for gpu in pod.gpus if gpu.uuid == details.uuid), fleet.Gpu(details.uuid))
        shared = known.shared or any(allocation.shared for allocation in pod.allocations)
        utilization = Mean()
        for sample in list(readings.history)[-_RECENT_SAMPLES:]:
            utilization.add(sample.utilization_pct)

        def figure(value: float | None, shared: bool) -> Figure | None:
            return None if value is None else Figure(value, "nvml", age_s, shared)

        figures = Figures(
            utilization_pct=figure(utilization.value, shared),
            memory_used_bytes=figure(last.memory_used_bytes, shared),
            memory_total_bytes=figure(details.memory_total_bytes, shared),
            power_w=figure(last.power_w, shared or details.mig),
            temperature_c=figure(last.temperature_c, shared or details.mig),
        )
        index = details.index if known.index is None else known.index
        return replace(known, name=details.name or known.name, index=index, shared=shared, figures=figures)

    def _processes(self, ages_s: dict[str, float]) -> Iterator[fleet.Process]:
        container = self._fold.target.container or ""
        for traced in self._fold.processes.listed.values():
            for uuid, age_s in ages_s.items():
                held = self._fold.gpus.by_uuid[uuid].memory_by_pid or {}
                if traced.details and not traced.exited and traced.nvml_pid in held:
                    used_bytes = held[traced.nvml_pid]
                    used = None if used_bytes is None else Figure(used_bytes, "nvml", age_s)
                    yield fleet.Process(traced.details.pid, container, traced.details.command, uuid, used)
