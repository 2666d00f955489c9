"""A job's recordings as one Perfetto trace. Time zero is when the first pod's probes went live."""

from collections.abc import Sequence
from functools import partial
from typing import BinaryIO

from kubectl_gpudebug.analysis.job.verdict import Job
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.views.perfetto.packets import Details, Packets
from kubectl_gpudebug.views.perfetto.trace import write_perfetto

_TRACK_BITS = 40  # of a pod's own track numbers
_IDS_PER_POD = 10_000_000  # above any PID, which stays readable in the last digits


def write_job_perfetto(job: Job, sources: Sequence[RecordSource], out: BinaryIO, from_s: float, to_s: float) -> int:
    """`sources` are in the roster's order. Returns the number of calls written."""
    zero_ns = job.summary.started_unix_ns or 0
    starts_ns = [(pod.started_unix_ns or zero_ns) - zero_ns for pod in job.pods]
    end_s = max(start_ns / 1e9 + pod.duration_s for start_ns, pod in zip(starts_ns, job.pods, strict=True))
    _write_findings(job, Packets(out), round(min(from_s, end_s) * 1e9), round(min(to_s, end_s) * 1e9))
    calls = 0
    for number, (member, source, start_ns) in enumerate(zip(job.roster.members, sources, starts_ns, strict=True), 1):
        packets = partial(_PodPackets, number=number, pod=member.pod, start_ns=start_ns)
        calls += write_perfetto(source, out, max(0, from_s - start_ns / 1e9), to_s - start_ns / 1e9, packets)
    return calls


def _write_findings(job: Job, packets: Packets, start_ns: int, end_ns: int) -> None:
    summary = job.summary
    rows = [("verdict", f"Verdict: {summary.verdict}", {"reason": summary.inconclusive_reason or ""})]
    for finding in summary.findings:
        why = {f"why {number}": text for number, text in enumerate(finding.evidence, 1)}
        rows.append((finding.id, f"{finding.severity.upper()} {finding.title}", why | {"fix": finding.fix}))
    packets.track(1, f"Findings for {job.roster.name}, over all its pods")
    for number, (name, title, details) in enumerate(rows):
        packets.track(track := 2 + number, f"job {number:02} {name}", 1)
        said = {key: text for key, text in details.items() if text}
        packets.stamp(packets.begin(track, title, "finding", said), start_ns)
        packets.stamp(packets.end(track), end_ns)


class _PodPackets(Packets):
    """Pods have the same PIDs and track names, and each starts its own clock, so this sets one apart and in time."""

    def __init__(self, out: BinaryIO, number: int, pod: str, start_ns: int) -> None:
        super().__init__(out)
        self._first_track, self._first_id = number << _TRACK_BITS, number * _IDS_PER_POD
        self._pod, self._start_ns = pod, start_ns

    def stamp(self, packet: bytes, at_ns: int) -> None:
        super().stamp(packet, self._start_ns + at_ns)

    def process_track(self, uuid: int, pid: int, name: str) -> None:
        super().process_track(self._first_track + uuid, self._first_id + pid, f"{self._pod}: {name}")

    def thread_track(self, uuid: int, pid: int, tid: int, name: str | None) -> None:
        super().thread_track(self._first_track + uuid, self._first_id + pid, self._first_id + tid, name)

    def track(self, uuid: int, name: str, parent: int | None = None, unit: str | None = None) -> None:
        if parent is None:
            super().track(self._first_track + uuid, f"{self._pod}: {name}", None, unit)
        else:
            super().track(self._first_track + uuid, name, self._first_track + parent, unit)

    def begin(self, track: int, name: str, category: str, details: Details) -> bytes:
        return super().begin(self._first_track + track, name, category, details)

    def end(self, track: int) -> bytes:
        return super().end(self._first_track + track)

    def instant(self, track: int, name: str, category: str, details: Details) -> bytes:
        return super().instant(self._first_track + track, name, category, details)

    def counter(self, track: int, value: float) -> bytes:
        return super().counter(self._first_track + track, value)
