"""How much of one process's time was traced, and what it is thought to have done in the rest."""

from kubectl_gpudebug.agent.overhead.unseen_calls import Tick, UnseenCalls
from kubectl_gpudebug.agent.proc import read_cpu_ns
from kubectl_gpudebug.records import totals


class Coverage:
    def __init__(self, pid: int, since_ns: int | None) -> None:
        """With no `since_ns`, its time begins when it is first traced."""
        self._pid, self._clock_ns = pid, since_ns
        self._traced = self._stopped = False
        self._traced_ns = self._present_ns = 0  # since `take`
        self._tick_traced_ns = self._tick_present_ns = 0
        self._cpu_ns = read_cpu_ns(pid)
        self._unseen = UnseenCalls()
        self._reported = (0, 0, 0)
        self.found_late = self._late_in_tick = since_ns is not None

    @property
    def needs_whole_burst(self) -> bool:
        return self._unseen.needs_whole_burst

    def resume(self, now_ns: int) -> None:
        self._advance(now_ns)
        self._traced = True
        self.begin(now_ns)

    def pause(self) -> None:
        """As of the last tick."""
        self._traced = False

    def begin(self, now_ns: int) -> None:
        """Its time counts from now at the latest, also if it gets no probe."""
        self._clock_ns = self._clock_ns or now_ns

    def missed_since(self, since_ns: int, now_ns: int) -> None:
        """A library has had no probes since then, and has none until `resume`."""
        self._advance(now_ns)
        missed_ns, self._traced = max(0, now_ns - since_ns) * self._traced, False
        # What was already reported as traced cannot be taken back, so it is added to the untraced time instead.
        self._present_ns += max(0, missed_ns - self._traced_ns)
        self._traced_ns = max(0, self._traced_ns - missed_ns)
        self._tick_present_ns += missed_ns
        self.found_late = self._late_in_tick = True

    def tick(self, now_ns: int, calls: int, cost_ns: int, *, burst_began: bool, waits: bool) -> None:
        self._advance(now_ns)
        before_ns, self._cpu_ns = self._cpu_ns, read_cpu_ns(self._pid) or self._cpu_ns
        cpu_s = ((self._cpu_ns or 0) - (before_ns or self._cpu_ns or 0)) / 1e9
        untraced_s, traced_s = (self._tick_present_ns - self._tick_traced_ns) / 1e9, self._tick_traced_ns / 1e9
        self._unseen.add(
            Tick(untraced_s, traced_s, calls, cpu_s, cost_ns / 1e9, burst_began, self._late_in_tick, waits)
        )
        self._tick_traced_ns = self._tick_present_ns = 0
        self._late_in_tick = False

    def stop(self) -> None:
        self._stopped = True

    def take(self, now_ns: int) -> tuple[int, int, totals.UnseenCalls]:
        """The traced and the present time since the last call, and the change in the estimate."""
        self._advance(now_ns)
        likely, least, most = map(round, self._unseen.estimate)
        before, self._reported = self._reported, (likely, least, most)
        change = totals.UnseenCalls(*(now - then for now, then in zip(self._reported, before, strict=True)))
        taken = self._traced_ns, self._present_ns, change
        self._traced_ns = self._present_ns = 0
        return taken

    def _advance(self, now_ns: int) -> None:
        if self._clock_ns is not None and not self._stopped:
            elapsed_ns = max(0, now_ns - self._clock_ns)
            self._clock_ns += elapsed_ns
            self._present_ns += elapsed_ns
            self._tick_present_ns += elapsed_ns
            self._traced_ns += elapsed_ns * self._traced
            self._tick_traced_ns += elapsed_ns * self._traced
