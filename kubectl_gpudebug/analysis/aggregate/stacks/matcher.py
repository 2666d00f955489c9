"""Sets each sample beside the calls round it, whichever of the two comes first."""

from collections import deque
from collections.abc import Iterable, Sequence

from kubectl_gpudebug.analysis.aggregate.stacks.call_state import call_state_at, ended_in_a_wait, last_return_ns
from kubectl_gpudebug.analysis.aggregate.stacks.process import ProcessStacks
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.stacks import MAX_TEXT, SourceLine, StackSamples
from kubectl_gpudebug.records.totals import Interval, ProcessTotals

# A sample can arrive after the calls round it, so the newest batches are kept.
_KEPT_BATCHES, _KEPT_BYTES = 64, 16 << 20
_MAX_SOURCE_LINES = 2000
_WHOLE_SHARE = 0.9


class StackMatcher:
    def __init__(self) -> None:
        self.apis: Sequence[Api] = ()
        self.sources: dict[tuple[str, int], str] = {}
        self._batches: deque[tuple[int, EventBatch]] = deque(maxlen=_KEPT_BATCHES)

    def add_source(self, line: SourceLine) -> None:
        if len(self.sources) < _MAX_SOURCE_LINES:
            self.sources[line.file[-MAX_TEXT:], line.line] = line.text[:MAX_TEXT]

    def add_calls(self, batch: EventBatch, sampled: Iterable[tuple[int, ProcessStacks]]) -> None:
        self._batches.append((last_return_ns(batch), batch))
        while len(self._batches) > 1 and sum(len(each.packed) for _, each in self._batches) > _KEPT_BYTES:
            self._batches.popleft()
        for process, stacks in sampled:
            self._settle(process, stacks, batch)

    def add_sample(self, sample: StackSamples, stacks: ProcessStacks) -> None:
        stacks.add(sample)
        earliest_ns = min(thread.at_ns or sample.at_ns for thread in stacks.pending[-1].threads)
        for last_ns, batch in self._batches:
            if last_ns > earliest_ns:
                self._settle(sample.process, stacks, batch)
        stacks.settle_silence()

    def add_totals(self, interval: Interval, totals: ProcessTotals, stacks: ProcessStacks) -> None:
        if totals.calls:
            stacks.note_calls(interval.start_ns)
        elif totals.traced_ns >= _WHOLE_SHARE * interval.length_ns and all(
            thread.waiting_in is None for thread in totals.threads
        ):
            stacks.add_silence(interval.start_ns, interval.end_ns)

    def _settle(self, process: int, sampled: ProcessStacks, batch: EventBatch) -> None:
        while sampled.pending:
            look = sampled.pending[0]
            if (at_ns := sampled.launcher(look).at_ns) is not None:
                if not (state := call_state_at(at_ns, process, batch, self.apis)):
                    return
                if state.gap and not look.gpu_busy:
                    earlier = (each for _, each in reversed(self._batches))
                    state.gap.drained = ended_in_a_wait(at_ns, process, earlier, self.apis)
                sampled.settle(look, state)
            sampled.pending.popleft()
