"""All that the samples of one process and its workers have shown."""

from collections import Counter, deque
from collections.abc import Iterator

from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.stacks.call_state import CallState
from kubectl_gpudebug.analysis.aggregate.stacks.looks import Gap, Kind, Look, Looks, bounded, completed
from kubectl_gpudebug.analysis.aggregate.stacks.places import Places, Sources
from kubectl_gpudebug.analysis.model.stacks import Sites, Stack, ThreadPlace
from kubectl_gpudebug.records.host import HostSample
from kubectl_gpudebug.records.stacks import MAX_THREADS, StackSamples, ThreadStack, WorkerStacks

_MAX_PENDING, _MAX_LOOKS, _MAX_PROFILED_LOOKS, _MAX_WORKER_LOOKS = 128, 512, 1024, 128
_THREADS_IN_A_LOOK, _THREADS_OF_A_WORKER, _MAX_WORKERS = 16, 8, 128
_LATELY_NS, _LEAST_LATELY, _MOST_LATELY = 3_000_000_000, 3, 32
_FIRST_WEIGHT_NS, _MOST_WEIGHT_NS = 100_000_000, 5_000_000_000
_INTERVAL_NS = 600_000_000


class _LastSeen:
    """The threads of one process when it was last read, and since when each has stood still."""

    def __init__(self) -> None:
        self.at_ns = 0
        self._threads: list[tuple[ThreadStack, int]] = []

    def add(self, at_ns: int, threads: tuple[ThreadStack, ...]) -> None:
        since_ns = {(thread.tid, thread.frames): since_ns for thread, since_ns in self._threads}
        self.at_ns, self._threads = at_ns, [(each, since_ns.get((each.tid, each.frames), at_ns)) for each in threads]

    def places(self, worker_pid: int | None, sources: Sources) -> Iterator[ThreadPlace]:
        for thread, since_ns in self._threads:
            for site in Places([thread.frames]).sites(sources):
                yield ThreadPlace(
                    worker_pid=worker_pid,
                    tid=thread.tid,
                    name=thread.name,
                    state=thread.state,
                    holds_gil=thread.holds_gil,
                    site=site,
                    unchanged_s=max(0, self.at_ns - since_ns) / 1e9,
                    _lock=thread.lock,
                )


class ProcessStacks:
    def __init__(self, *, profiled: bool) -> None:
        self.pending: deque[Look] = deque(maxlen=_MAX_PENDING)
        self.looks = Looks(_MAX_PROFILED_LOOKS if profiled else _MAX_LOOKS)
        self.worker_looks = Looks(_MAX_WORKER_LOOKS)
        self.thread_names: dict[int, str] = {}
        self._profiled = profiled
        self._samples = 0
        self._places = {kind: Places() for kind in ("stall", "sync", "alloc")}
        self._launchers: deque[int] = deque(maxlen=_MOST_LATELY)
        self._lately: deque[tuple[int, Stack]] = deque(maxlen=_MOST_LATELY)
        self._changed_ns = self._last_call_ns = 0
        self._gap: Gap | None = None
        self._silence: Gap | None = None
        self._host: HostSample | None = None
        self._own = _LastSeen()
        self._workers: dict[int, _LastSeen] = {}

    def add(self, sample: StackSamples) -> None:
        threads = bounded(sample.threads[:MAX_THREADS])
        if not self._profiled:
            earlier = dict.fromkeys(stack for _, stack in reversed(self._lately))
            threads = (completed(threads[0], earlier), *threads[1:])
        self._samples += any(thread.frames for thread in threads)
        since_ns = min(sample.at_ns - self._own.at_ns, _MOST_WEIGHT_NS) if self._own.at_ns else _FIRST_WEIGHT_NS
        self._own.add(sample.at_ns, threads)
        names = {thread.tid: thread.name for thread in threads if thread.tid and thread.name}
        self.thread_names = self.thread_names | names if len(self.thread_names) < MAX_THREADS else names
        look = Look(
            sample.at_ns,
            1 if self._profiled else max(1, since_ns),
            threads[:_THREADS_IN_A_LOOK],
            collecting=bool(sample.collecting),
            states_at_ns=sample.states_at_ns,
            gpu_busy=sample.gpu_busy,
            host=self._host if self._host and self._host.start_ns <= sample.at_ns <= self._host.end_ns else None,
        )
        if stack := self.launcher(look).frames:
            if not self._lately or self._lately[-1][1] != stack:
                self._changed_ns = sample.at_ns
            self._lately.append((sample.at_ns, stack))
        self.pending.append(look)

    def add_worker(self, record: WorkerStacks) -> None:
        sample = record.sample
        threads = tuple(map(_after_the_fork, bounded(sample.threads[:_THREADS_OF_A_WORKER])))
        earlier = (look.threads[0].frames for look in self.worker_looks.kept[-_MOST_LATELY:])
        self.worker_looks.add(Look(sample.at_ns, 1, (completed(threads[0], earlier),), alike=record.alike))
        self._workers[record.pid] = self._workers.pop(record.pid, _LastSeen())
        self._workers[record.pid].add(sample.at_ns, threads)
        while len(self._workers) > max(1, min(record.descendants, _MAX_WORKERS)):
            del self._workers[next(iter(self._workers))]

    def add_host(self, sample: HostSample) -> None:
        self._host = sample
        for look in (*self.looks.kept[-_MOST_LATELY:], *self.pending):
            if sample.start_ns <= look.at_ns <= sample.end_ns:
                look.host = sample

    def note_calls(self, until_ns: int) -> None:
        self._last_call_ns = until_ns

    def add_silence(self, start_ns: int, end_ns: int) -> None:
        """An interval that was traced and held no call. No call need follow to show that this is a stall."""
        if self._silence and self._silence.end_ns >= start_ns:
            self._silence.end_ns = end_ns
        else:
            self._silence = self._gap = Gap(start_ns, end_ns, drained=True)
        self.settle_silence()

    def settle_silence(self) -> None:
        while (silence := self._silence) and self.pending and self.pending[0].at_ns <= silence.end_ns:
            look = self.pending.popleft()
            if look.at_ns >= silence.start_ns - _INTERVAL_NS:  # no call came between, or that would have settled it
                silence.start_ns = min(silence.start_ns, look.at_ns)
                self._count(look, "stall", self.launcher(look), silence)

    def launcher(self, look: Look) -> ThreadStack:
        """The Python thread that has launched most of late, or else the main thread."""
        launches = Counter(self._launchers)
        return max(look.threads, key=lambda thread: launches[thread.tid or 0])

    def settle(self, look: Look, state: CallState) -> None:
        self._launchers.append(state.tid)
        # A native thread, such as autograd's, works for the Python thread that waits for it.
        own = next((each for each in look.threads if each.tid == state.tid), None)
        if self._profiled and state.kind == "sync" and own is None:
            return  # a profile has autograd's operators, so this is a thread that the profiler did not follow
        if gap := state.gap:
            if self._gap and gap.start_ns < self._gap.end_ns and self._gap.start_ns < gap.end_ns:
                self._gap.start_ns, self._gap.end_ns = min(self._gap.start_ns, gap.start_ns), gap.end_ns
            else:
                self._gap = gap
        kind = "other" if state.kind == "stall" and look.gpu_busy else state.kind
        self._count(look, kind, own or self.launcher(look), self._gap if kind == "stall" else None)

    def _count(self, look: Look, kind: Kind, thread: ThreadStack, gap: Gap | None) -> None:
        look.kind, look.gap = kind, gap
        look.threads = (thread, *(each for each in look.threads if each is not thread))
        self.looks.add(look)
        if kind in self._places:
            self._places[kind].add(thread.frames)

    def sites(self, sources: Sources, *, stands_still: bool) -> Sites | None:
        if not self._samples:
            return None
        last_ns, earliest = self._lately[-1][0] if self._lately else 0, len(self._lately) - _LEAST_LATELY
        lately = (stack for at, (ns, stack) in enumerate(self._lately) if ns >= last_ns - _LATELY_NS or at >= earliest)
        return Sites(
            samples=self._samples,
            stalls=self._places["stall"].sites(sources),
            syncs=self._places["sync"].sites(sources),
            lately=Places(lately).sites(sources),
            unchanged_s=max(0, last_ns - self._changed_ns) / 1e9,
            allocations=self._places["alloc"].sites(sources),
            threads=tuple(self._all_threads(sources)) if stands_still else (),
        )

    def _all_threads(self, sources: Sources) -> Iterator[ThreadPlace]:
        yield from self._own.places(None, sources)
        for pid, worker in sorted(self._workers.items()):
            if worker.at_ns >= self._last_call_ns:
                yield from worker.places(pid, sources)


def _after_the_fork(thread: ThreadStack) -> ThreadStack:
    """A forked worker's stack goes on with the frames that its parent was in."""
    starts = (at for at, frame in enumerate(thread.frames) if frame.file.endswith("/multiprocessing/process.py"))
    return replace(thread, frames=thread.frames[: next(starts, None) or None])
