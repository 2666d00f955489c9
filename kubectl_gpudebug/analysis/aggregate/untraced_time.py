"""How much of the processes' time was traced, and how many calls the rest is thought to have held."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from kubectl_gpudebug.records.totals import ProcessTotals, UnseenCalls


@dataclass(slots=True)
class TracedTime:
    traced_ns: int = 0
    present_ns: int = 0

    def add(self, traced_ns: int, present_ns: int) -> None:
        self.traced_ns += max(0, traced_ns)
        self.present_ns += max(0, traced_ns, present_ns)

    @property
    def untraced_ns(self) -> int:
        return self.present_ns - self.traced_ns

    @property
    def coverage_pct(self) -> float | None:
        # Rounded down, so that 100 means that nothing was missed.
        return self.traced_ns * 10_000 // self.present_ns / 100 if self.present_ns else None


@dataclass(slots=True)
class Coverage:
    """A loader's workers map CUDA and never use it, so they count only while no process does."""

    users: TracedTime = field(default_factory=TracedTime)
    others: TracedTime = field(default_factory=TracedTime)

    @property
    def counted(self) -> TracedTime:
        return self.users if self.users.present_ns else self.others

    def add(self, time: TracedTime, *, uses_cuda: bool) -> None:
        (self.users if uses_cuda else self.others).add(time.traced_ns, time.present_ns)


def within(totals: ProcessTotals, length_ns: int, usual_per_ns: float) -> ProcessTotals:
    """The totals without what they say of earlier intervals: time that was found late, and revised estimates.

    A revision downwards hides the interval's own estimate, so the usual rate of unseen calls stands in for that.
    """
    traced_ns = max(0, totals.traced_ns)
    present_ns = max(traced_ns, min(totals.present_ns, length_ns))
    if totals.unseen is None:
        return totals if present_ns == totals.present_ns else replace(totals, present_ns=present_ns)
    likely = totals.unseen.likely
    per_ns = usual_per_ns if likely < 0 else likely / max(1, totals.present_ns - traced_ns)
    return replace(totals, present_ns=present_ns, unseen=UnseenCalls(round(per_ns * (present_ns - traced_ns))))
