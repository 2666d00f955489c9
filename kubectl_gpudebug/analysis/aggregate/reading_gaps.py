"""The parts of a trace in which NVML gave no reading. A reading belongs to the interval that follows it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.text import units

LONGEST_WAIT_NS = 1_250_000_000  # NVML takes two intervals to start, and a slow round may skip one
_LISTED_GAPS = 3
_FIELDS = {
    "utilisation": "utilization_pct",
    "memory": "memory_used_bytes",
    "power": "power_w",
    "temperature": "temperature_c",
    "clock": "sm_clock_mhz",
    "PCIe": "pcie_rx_bytes_per_s",
    "process": "processes",
}


class Gaps:
    """Of one kind of reading."""

    def __init__(self) -> None:
        self.arrived = False  # since the last interval
        self._now_ns = self._read_until_ns = self._lost_ns = self._count = 0
        self._first: list[tuple[int, int]] = []

    @property
    def silent(self) -> bool:
        return not self.arrived and self._now_ns - self._read_until_ns > LONGEST_WAIT_NS

    @property
    def coverage_pct(self) -> float | None:
        open_ns = self._now_ns - self._read_until_ns
        lost_ns = self._lost_ns + (open_ns if open_ns > LONGEST_WAIT_NS else 0)
        return (self._now_ns - lost_ns) * 10_000 // self._now_ns / 100 if self._now_ns else None

    def advance(self, start_ns: int, end_ns: int) -> None:
        """Times count from the start of the trace."""
        if self.arrived:
            if start_ns - self._read_until_ns > LONGEST_WAIT_NS:
                self._lost_ns += start_ns - self._read_until_ns
                self._count += 1
                self._first = [*self._first, (self._read_until_ns, start_ns)][:_LISTED_GAPS]
            self._read_until_ns = end_ns
        self._now_ns, self.arrived = end_ns, False

    def when(self) -> str:
        """Empty if there is no gap."""
        parts = [f"from {start_ns / 1e9:,.1f} to {end_ns / 1e9:,.1f} s" for start_ns, end_ns in self._first]
        if more := self._count - len(parts):
            parts.append(f"in {units.counted(more, 'later gap')}")
        if self._now_ns - self._read_until_ns > LONGEST_WAIT_NS:
            parts.append(f"after {self._read_until_ns / 1e9:,.1f} s")
        return " and ".join(parts)


class GpuGaps:
    """A kind of reading that a GPU has never given is unsupported rather than lost."""

    def __init__(self) -> None:
        self.any = Gaps()
        self.by_kind: defaultdict[str, Gaps] = defaultdict(Gaps)

    @property
    def coverage_pct(self) -> float | None:
        return self.by_kind.get("utilisation", self.any).coverage_pct

    def gives(self, kind: str) -> bool:
        return kind in self.by_kind and not self.by_kind[kind].silent

    def add(self, sample: GpuSample) -> None:
        for kind, name in _FIELDS.items():
            if getattr(sample, name) is not None:
                self.by_kind[kind].arrived = self.any.arrived = True

    def advance(self, start_ns: int, end_ns: int) -> None:
        for gaps in (self.any, *self.by_kind.values()):
            gaps.advance(start_ns, end_ns)

    def losses(self) -> Iterator[tuple[str, str, float | None]]:
        """Which readings are missing, when, and what share of the trace they still cover."""
        if whole := self.any.when():
            yield "readings", whole, self.any.coverage_pct
        kinds: defaultdict[tuple[str, float | None], list[str]] = defaultdict(list)
        for kind, gaps in self.by_kind.items():
            if (when := gaps.when()) != whole:
                kinds[when, gaps.coverage_pct].append(kind)
        yield from ((f"{' or '.join(names)} readings", *loss) for loss, names in kinds.items())


def blind_spots(labelled: Iterable[tuple[str, GpuGaps]]) -> Iterator[str]:
    labels: defaultdict[tuple[str, str, float | None], list[str]] = defaultdict(list)
    for label, gaps in labelled:
        for loss in gaps.losses():
            labels[loss].append(label)
    for (what, when, coverage_pct), gpus in labels.items():
        yield (
            f"NVML gave no {what} of {units.listed(gpus)} {when}, "
            f"so those figures cover only {units.percent(coverage_pct)} of the trace."
        )
