"""Which tracks a Perfetto trace has, and what goes on them. Time zero is when the probes went live."""

import hashlib
import math
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from kubectl_gpudebug.analysis.aggregate.reading_gaps import Gaps
from kubectl_gpudebug.analysis.aggregate.single_calls import Call
from kubectl_gpudebug.analysis.summarize import Fold
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.events import EVENT, GAP_NS, EventBatch, EventFlag
from kubectl_gpudebug.records.gpu import GpuSample, Xid
from kubectl_gpudebug.records.host import HostSample
from kubectl_gpudebug.records.profile import GPU_EVENT, GpuWork, WorkKind
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.records.stacks import StackSamples, WorkerStacks
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import KernelName
from kubectl_gpudebug.text.kernel_names import kernel_label
from kubectl_gpudebug.views import wording
from kubectl_gpudebug.views.noise import notable_blind_spots
from kubectl_gpudebug.views.perfetto.packets import MAX_INTERNED, Packets
from kubectl_gpudebug.views.perfetto.samples import python_samples

_LEAST_GAP_US = GAP_NS // 1000
_AFTER_PAUSE = EventFlag.AFTER_PAUSE.value


class _Slice(NamedTuple):
    begin: bytes
    end: bytes = b""  # empty for an instant


def write_perfetto(
    source: RecordSource,
    out: BinaryIO,
    from_s: float = 0,
    to_s: float = math.inf,
    packets: Callable[[BinaryIO], Packets] = Packets,
) -> int:
    """Returns the number of calls written. It reads the source twice, since a name comes after its first launches."""
    fold = Fold()
    for record in source:
        # A handle that is reused starts with its first name. The second reading renames it at the right time.
        if not (isinstance(record, KernelName) and fold.processes.names.find(record.process, record.handle).named):
            fold.add(record)
    tracks = _Tracks(fold, packets(out), from_s * 1e9, to_s * 1e9)
    tracks.add_findings()
    for record in source:
        tracks.add(record)
    return tracks.calls


class _Tracks:
    def __init__(self, fold: Fold, packets: Packets, from_ns: float, to_ns: float) -> None:
        self.calls = 0
        self._fold = fold
        self._summary = fold.summary()
        self._packets = packets
        self._zero_ns = fold.start.at_ns if fold.start else 0
        self._from_ns, self._to_ns = from_ns or -math.inf, to_ns
        self._described: set[int] = set()
        self._slices: dict[tuple[int, ...], _Slice] = {}
        self._stream_ends_ns: dict[tuple[int, int, int], int] = {}
        paces = ((process.id, process.pace) for process in self._summary.processes if process.pace)
        self._thread_names = {(id, thread.tid): thread.name for id, pace in paces for thread in pace.threads}
        gpus = self._summary.gpus
        self._gpu_names = {gpu.uuid: f"GPU {wording.gpu_number(gpu, gpus)}: {gpu.name or gpu.uuid}" for gpu in gpus}
        self._gaps = {gpu.uuid: Gaps() for gpu in gpus if gpu.coverage_pct not in (None, 100) and not gpu.mig}

    def add_findings(self) -> None:
        summary = self._summary
        group = self._track(f"Findings for {wording.target_name(summary.target)}, over the whole recording")
        basis = "measured" if summary.time.measured else "estimate"
        doubts = {"reason": summary.inconclusive_reason or "", f"time ({basis})": wording.time_split(summary.time)}
        doubts |= {
            f"blind spot {number}": text for number, text in enumerate(notable_blind_spots(summary.blind_spots), 1)
        }
        rows = [("verdict", f"Verdict: {summary.verdict}", doubts)]
        for finding in summary.findings:
            why = {f"why {number}": text for number, text in enumerate(finding.evidence, 1)}
            rows.append((finding.id, f"{finding.severity.upper()} {finding.title}", why | {"fix": finding.fix}))
        for number, (name, title, details) in enumerate(rows):
            track = self._track(f"{number:02} {name}", group)
            said = {key: text for key, text in details.items() if text}
            end_ns = int(min(self._to_ns, self._fold.duration_ns))
            self._packets.stamp(
                self._packets.begin(track, title, "finding", said), int(min(max(0, self._from_ns), end_ns))
            )
            self._packets.stamp(self._packets.end(track), end_ns)

    def add(self, record: Record) -> None:
        match record:
            case EventBatch() if self._fold.start:
                self._add_calls(record)
            case GpuWork():
                self._add_gpu_work(record)
            case StackSamples():
                self._add_stacks(record, "Python")
            case WorkerStacks():
                self._add_stacks(record.sample, f"Python, worker {record.pid}")
            case KernelName():
                self._fold.processes.names.add(record)
                self._slices.clear()
            case GpuSample() if record.uuid in self._gpu_names:
                self._add_gpu_sample(record)
            case Xid() if record.uuid in self._gpu_names and self._wanted(record.at_ns):
                self._make_room()
                track = self._track("Xid", self._track(self._gpu_names[record.uuid]))
                xid = self._packets.instant(track, f"Xid {record.code}", "xid", {})
                self._packets.stamp(xid, record.at_ns - self._zero_ns)
            case HostSample() if record.cpu_ns is not None and record.end_ns > record.start_ns:
                cores = record.cpu_ns / (record.end_ns - record.start_ns)
                self._count("CPU", "cores", self._track("Container"), record.start_ns, cores)
            case Interval():
                self._count("Events dropped", "events", self._track("Tracer"), record.start_ns, record.dropped_events)
                self._mark_readings(record)
                for totals in record.processes:
                    traced_pct = 100 * totals.traced_ns / totals.present_ns if totals.present_ns else None
                    self._count("Time traced", "%", self._process(totals.process), record.start_ns, traced_pct)

    def _add_stacks(self, sample: StackSamples, prefix: str) -> None:
        for thread, name, details in python_samples(sample, self._fold.sources):
            if self._wanted(at_ns := thread.at_ns or sample.at_ns):
                self._make_room()
                track = self._track(f"{prefix}: {thread.name or thread.tid}", self._process(sample.process))
                self._packets.stamp(self._packets.instant(track, name, "python", details), at_ns - self._zero_ns)

    def _mark_readings(self, interval: Interval) -> None:
        """Perfetto draws a counter's last value on to the end, so another counter says where that is stale."""
        for uuid, gaps in self._gaps.items():
            gaps.advance(interval.start_ns - self._zero_ns, interval.end_ns - self._zero_ns)
            self._count("No readings", "", self._track(self._gpu_names[uuid]), interval.start_ns, int(gaps.silent))

    def _add_gpu_sample(self, sample: GpuSample) -> None:
        if sample.uuid in self._gaps and sample.utilization_pct is not None:
            self._gaps[sample.uuid].arrived = True
        gpu = self._track(self._gpu_names[sample.uuid])
        for name, unit, value in (
            ("Utilisation", "%", sample.utilization_pct),
            ("Memory used", "B", sample.memory_used_bytes),
            ("Power", "W", sample.power_w),
            ("Temperature", "°C", sample.temperature_c),
            ("SM clock", "MHz", sample.sm_clock_mhz),
            ("PCIe in", "B/s", sample.pcie_rx_bytes_per_s),
            ("PCIe out", "B/s", sample.pcie_tx_bytes_per_s),
        ):
            self._count(name, unit, gpu, sample.at_ns, value)

    def _add_gpu_work(self, work: GpuWork) -> None:
        traced = self._fold.processes.listed.get(work.process)
        uuids = traced.profile.gpu_uuids if traced and traced.profile else ()
        for start_ns, duration_ns, handle, stream, gpu, kind in GPU_EVENT.iter_unpack(work.packed):
            if gpu >= len(uuids) or uuids[gpu] not in self._gpu_names or not self._wanted(start_ns):
                continue
            # Kernels of one stream may overlap a little, and the slices of one track must not.
            where = (work.process, gpu, stream)
            start_ns, end_ns = max(start_ns, self._stream_ends_ns.get(where, 0)), start_ns + duration_ns
            end_ns = self._stream_ends_ns[where] = max(start_ns, end_ns)
            if (known := self._slices.get((*where, handle, kind))) is None:
                self._make_room()
                track = self._track(f"Stream {stream}", self._track(self._gpu_names[uuids[gpu]]))
                kernel = self._fold.processes.names.find(work.process, handle)
                name = kernel_label(*kernel) if handle else "memset" if kind == WorkKind.MEMSET else "copy"
                begin = self._packets.begin(track, name, "gpu", {"kernel": kernel.name} if handle else {})
                known = self._slices[*where, handle, kind] = _Slice(begin, self._packets.end(track))
            self._packets.stamp(known.begin, start_ns - self._zero_ns)
            self._packets.stamp(known.end, end_ns - self._zero_ns)

    def _add_calls(self, batch: EventBatch) -> None:
        stamp, slices = self._packets.stamp, self._slices
        for index, fields in enumerate(EVENT.iter_unpack(batch.packed)):
            start_ns, duration_ns, subject, stream, tid, gap_us = fields[:6]
            at_ns = start_ns - self._zero_ns
            if not self._from_ns <= at_ns < self._to_ns:
                continue
            if gap_us >= _LEAST_GAP_US and not fields[-1] & _AFTER_PAUSE:
                self._add_gap(fields[-4], at_ns, gap_us)
            alike = (subject, stream, tid, *fields[7:])
            if (known := slices.get(alike)) is None:
                (call,) = self._fold.decode(EventBatch(batch.packed[index * EVENT.size : (index + 1) * EVENT.size]))
                known = slices[alike] = self._slice(call, process=fields[-4])
            stamp(known.begin, at_ns)
            if known.end:
                stamp(known.end, at_ns + duration_ns)
            self.calls += 1

    def _add_gap(self, process: int, end_ns: int, gap_us: int) -> None:
        if (gap := self._slices.get((process,))) is None:
            self._make_room()
            track = self._track("Stalls (no CUDA call for 1 ms or more)", self._process(process))
            note = {"note": "The GPU may spend the start of a stall on work that was queued"}
            gap = self._slices[process,] = _Slice(
                self._packets.begin(track, "stall", "stall", note), self._packets.end(track)
            )
        self._packets.stamp(gap.begin, end_ns - gap_us * 1000)
        self._packets.stamp(gap.end, end_ns)

    def _slice(self, call: Call, process: int) -> _Slice:
        self._make_room()
        track = _uuid("thread", self._process(process), call.tid)
        if self._is_new(track):
            self._packets.thread_track(
                track, call.pid or process, call.tid, self._thread_names.get((process, call.tid))
            )
        details = {
            "api": call.api,
            "kernel": call.kernel,
            "graph": call.handle if call.operation == "graph" else None,
            "shape": wording.launch_shape(call),
            "stream": call.stream,
            "bytes": call.bytes,
            "direction": call.direction,
            "captured": "into a graph" if call.captured else None,
            "error": wording.call_failure(call),
        }
        known = {key: value for key, value in details.items() if value is not None and value != ""}
        name = call.api if call.kernel is None else wording.call_subject(call)
        if call.duration_ns is None:
            return _Slice(self._packets.instant(track, name, call.operation, known))
        return _Slice(self._packets.begin(track, name, call.operation, known), self._packets.end(track))

    def _count(self, name: str, unit: str, parent: int, at_ns: int, value: float | None) -> None:
        if value is not None and math.isfinite(value) and self._wanted(at_ns):
            counter = self._packets.counter(self._track(name, parent, unit), value)
            self._packets.stamp(counter, at_ns - self._zero_ns)

    def _wanted(self, at_ns: int) -> bool:
        return self._from_ns <= at_ns - self._zero_ns < self._to_ns

    def _track(self, name: str, parent: int | None = None, unit: str | None = None) -> int:
        if self._is_new(track := _uuid(name, parent)):
            self._packets.track(track, name, parent, unit)
        return track

    def _process(self, process: int) -> int:
        if self._is_new(track := _uuid("process", process)):
            traced = self._fold.processes.listed.get(process)
            details = traced.details if traced else None
            rank = "" if details is None or details.rank is None else f"rank {details.rank}: "
            name = rank + details.command[:200] if details else "unlisted process"
            self._packets.process_track(track, details.pid if details else process, name)
        return track

    def _is_new(self, track: int) -> bool:
        if track in self._described:
            return False
        if len(self._described) >= MAX_INTERNED:
            self._described.clear()  # a track may be described twice
        self._described.add(track)
        return True

    def _make_room(self) -> None:
        if self._packets.full or len(self._slices) >= MAX_INTERNED:
            self._slices.clear()
            self._packets.forget()


def _uuid(*identity: object) -> int:
    """Five bytes, since every call repeats its track's."""
    return int.from_bytes(hashlib.blake2b(repr(identity).encode(), digest_size=5).digest())
