"""Several traces at once, over one window of time."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.cluster.client.containers import choose_container
from kubectl_gpudebug.commands.exit_status import failure_of
from kubectl_gpudebug.commands.files.saved_trace import open_saved
from kubectl_gpudebug.commands.pod_records import PodRecords
from kubectl_gpudebug.commands.progress import SharedProgress, StderrProgress, say_tracing
from kubectl_gpudebug.commands.signals import stopping_on_signals
from kubectl_gpudebug.commands.stdout import rescue_results
from kubectl_gpudebug.commands.tracing import FoundPod
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.text import units

Wrap = Callable[[RecordSource], RecordSource]

STARTS_AT_ONCE = 8  # each makes about ten requests; pulling the image takes no place
LATE_START_S = 60.0  # how long traces that are live wait for the others
_FEW_PODS = 2  # that are reported one by one
_POLL_S = 0.05


@dataclass(frozen=True)
class Result:
    summary: Summary
    refusal: GpuDebugError | None = None  # why the pod was not traced; the summary then has only its history
    remains: str = ""  # what the trace left in the pod, in words
    changed_pod: bool = False
    cut_short: GpuDebugError | None = None  # why its trace ended early


def summarize_together(subjects: Sequence[Path | FoundPod], request: TraceRequest) -> list[Result]:
    """A result for each recording or pod, in order. A bad file or container raises before any pod is changed."""
    read = {at: Result(summarize(open_saved(each))) for at, each in enumerate(subjects) if isinstance(each, Path)}
    pods = [each for each in subjects if isinstance(each, FoundPod)]
    for found in pods:
        choose_container(found.pod, found.container)
    traced = iter(trace_together(pods, request) if pods else ())
    return [read[at] if at in read else next(traced) for at in range(len(subjects))]


def trace_together(pods: Sequence[FoundPod], request: TraceRequest, wraps: Sequence[Wrap] = ()) -> list[Result]:
    """Each trace runs from its own start until `request.duration_s` after the last start, or until Ctrl-C."""
    progress = SharedProgress(with_notes=len(pods) <= _FEW_PODS)
    endless = replace(request, duration_s=None)
    threads = [
        PodThread(PodRecords(pod, endless, progress), wraps[at] if wraps else lambda source: source)
        for at, pod in enumerate(pods)
    ]
    results = run_threads(threads, request.duration_s)
    advised: set[str] = set()
    for at, (pod, result) in enumerate(zip(pods, results, strict=True)):
        if failure := failure_of(result.summary.end, from_node=pod.route.from_node):
            # The advice takes dry runs, and is the same for each pod.
            cut_short = failure if failure.reason in advised else pod.advise(failure)
            results[at] = dataclasses.replace(result, cut_short=cut_short)
            advised.add(failure.reason)
    return results


def run_threads(
    threads: Sequence["PodThread"], duration_s: float | None, late_start_s: float = LATE_START_S
) -> list[Result]:
    stopped = False

    def stop() -> None:
        nonlocal stopped
        stopped = True

    def wait(done: Callable[[], bool]) -> None:
        while not (stopped or done()):
            time.sleep(_POLL_S)

    def started() -> bool:
        first_at = min((thread.live_at for thread in threads if thread.live_at), default=time.monotonic())
        return all(thread.settled for thread in threads) or time.monotonic() - first_at > late_start_s

    gate = threading.Semaphore(STARTS_AT_ONCE)
    rescue_results(stop)
    with stopping_on_signals(stop):
        with StderrProgress().waiting(f"Starting the tracer in {units.counted(len(threads), 'pod')}"):
            for thread in threads:
                thread.start(gate)
            wait(started)
        if not stopped and (live := [thread.records.subject for thread in threads if thread.live_at]):
            subjects = " and ".join(live) if len(threads) <= _FEW_PODS else f"{len(live)} of {len(threads)} pods"
            say_tracing(subjects, duration_s)
            ends_at = time.monotonic() + (duration_s or float("inf"))
            wait(lambda: time.monotonic() >= ends_at or all(thread.finished for thread in threads))
        late = GpuDebugError(
            "interrupted before the trace began" if stopped else "the tracer had not started when the others ended",
            "Run the command again. It adds no second debug container to a pod whose first is still starting.",
        )
        for thread in threads:
            thread.stop(late)
        return [thread.result() for thread in threads]


class PodThread:
    """One pod, opened and folded in a thread of its own."""

    def __init__(self, records: PodRecords, wrap: Wrap) -> None:
        self.records = records
        self.live_at: float | None = None
        self._wrap = wrap
        self._source: RecordSource | None = None
        self._abandoned = False
        self._outcome: Summary | Exception | None = None
        self._choosing = threading.Lock()  # between the source that opens and the one that gives up
        self._changing = threading.Lock()  # held while it is unknown whether the pod will be changed
        self._done = threading.Event()

    @property
    def settled(self) -> bool:
        return self._source is not None or self.finished

    @property
    def finished(self) -> bool:
        return self._done.is_set()

    def start(self, gate: threading.Semaphore) -> None:
        threading.Thread(target=self._run, args=(gate,), daemon=True).start()

    def stop(self, late: GpuDebugError) -> None:
        with self._choosing:
            if self._source is None:
                self._source, self._abandoned = self.records.give_up(late), True
            self._source.stop()

    def result(self) -> Result:
        """Call `stop` first."""
        records = self.records
        assert self._source
        if self._abandoned:
            with self._changing:
                summary = summarize(self._wrap(self._source))
        else:
            self._done.wait()
            if isinstance(self._outcome, Exception):
                raise self._outcome
            assert self._outcome
            summary = self._outcome
        return Result(summary, records.refusal, records.remains(), records.changed_pod)

    def _run(self, gate: threading.Semaphore) -> None:
        try:
            with contextlib.ExitStack() as cleanup:
                if source := self._open(gate, cleanup):
                    self._outcome = summarize(self._wrap(source))
        except Exception as error:
            self._outcome = error
        finally:
            self._done.set()

    def _open(self, gate: threading.Semaphore, cleanup: contextlib.ExitStack) -> RecordSource | None:
        with contextlib.ExitStack() as turn:
            turn.enter_context(gate)
            turn.enter_context(self._changing)
            if self._abandoned:
                return None
            try:
                source = cleanup.enter_context(self.records.open(meanwhile=turn.close))
            except Exception as error:  # even a bug costs only this pod
                cause = f"unexpected {type(error).__name__}: {error}"
                source = self.records.give_up(GpuDebugError(cause, "Explain this pod alone, with --debug."))
        with self._choosing:
            if self._abandoned:
                return None
            self.live_at = None if self.records.refusal else time.monotonic()
            self._source = source
        return source
