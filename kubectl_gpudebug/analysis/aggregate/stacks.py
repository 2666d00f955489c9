"""The Python lines behind stalls and syncs."""

import re
import sys
from collections import Counter, deque
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from kubectl_gpudebug.analysis.aggregate.call_state import CallState, call_state_at, last_return_ns
from kubectl_gpudebug.analysis.catalog.stack_signs import LIBRARIES
from kubectl_gpudebug.analysis.model.stacks import Site, Sites, Stack, is_python
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.stacks import (
    ANNOTATION,
    MAX_FRAMES,
    MAX_TEXT,
    MAX_THREADS,
    Frame,
    StackSamples,
    ThreadStack,
)

_MAX_PLACES, _MAX_PENDING, _SITES_SHOWN = 64, 128, 5
_MAX_KEPT, _USUAL_SHARE = 1000, 0.6
_LATELY_NS, _LEAST_LATELY, _MOST_LATELY = 3_000_000_000, 3, 32
# A sample can arrive after the calls round it, so the newest batches are kept.
_KEPT_BATCHES, _KEPT_BYTES = 64, 16 << 20
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
_STANDARD = re.compile(r"/lib(?:64)?/python\d[\d.]*t?/|^<(?!ipython-input|stdin)")
# Code that a library wrote, and the scripts that pip writes to start one.
_GENERATED = re.compile(r"/torchinductor_|/bin/[^/.]+$")


def own_frame(stack: Sequence[Frame]) -> Frame:
    """The innermost frame of the user's code; failing that of an installed package, an annotation, or any."""

    def remoteness(frame: Frame) -> int:
        top = frame.file.partition("/")[0]
        if _INSTALLED.search(frame.file) or top in LIBRARIES:
            return 1
        if frame.file == ANNOTATION:
            return 2
        standard = _STANDARD.search(frame.file) or top.removesuffix(".py") in sys.stdlib_module_names
        return 3 if standard or _GENERATED.search(frame.file) else 0

    return min(stack, key=remoteness)


def _usual_call(frame: Frame, stacks: Counter[Stack]) -> tuple[Stack, Frame | None]:
    """The innermost frame inside `frame` that most of the stacks share, Python's for choice, and a stack with it."""
    counts: Counter[Frame] = Counter()
    for stack, count in stacks.items():
        counts.update(dict.fromkeys(stack[: stack.index(frame)], count))
    shared = {each for each, count in counts.items() if count >= _USUAL_SHARE * stacks.total()}
    usual = max(stacks, key=lambda stack: (len(shared.intersection(stack)), stacks[stack]))
    return usual, min((each for each in usual if each in shared), key=lambda each: not is_python(each), default=None)


class _Places:
    def __init__(self, *, keeps_all: bool = False) -> None:
        """A profile has few enough samples to keep every stack. Otherwise a place keeps its last."""
        self._keeps_all = keeps_all
        self._counts: Counter[Frame] = Counter()
        self._stacks: dict[Frame, Counter[Stack]] = {}
        self._total = 0

    def add(self, frame: Frame, stack: Stack) -> None:
        if frame not in self._counts and len(self._counts) >= _MAX_PLACES:
            rarest = min(self._counts, key=self._counts.__getitem__)
            del self._counts[rarest], self._stacks[rarest]
        self._counts[frame] += 1
        self._total += 1
        if frame not in self._stacks or not self._keeps_all or self._total > _MAX_KEPT:
            self._stacks[frame] = Counter()
        self._stacks[frame][stack] += 1

    def sites(self) -> tuple[Site, ...]:
        return tuple(self._site(frame, count) for frame, count in self._counts.most_common(_SITES_SHOWN))

    def _site(self, frame: Frame, count: int) -> Site:
        stacks = self._stacks[frame]
        stack, within = _usual_call(frame, stacks) if self._keeps_all else (next(iter(stacks)), None)
        return Site(frame=frame, stack=stack, share_pct=100 * count / self._total, samples=count, within=within)


class ProcessStacks:
    def __init__(self, *, profiled: bool) -> None:
        self.pending: deque[StackSamples] = deque(maxlen=_MAX_PENDING)
        self._profiled = profiled
        self._samples = 0
        self._places = {kind: _Places(keeps_all=profiled) for kind in ("stall", "sync")}
        self._launchers: deque[int] = deque(maxlen=_MOST_LATELY)
        self._lately: deque[tuple[int, Frame, Stack]] = deque(maxlen=_MOST_LATELY)
        self._changed_ns = 0

    def add(self, sample: StackSamples) -> None:
        self._samples += 1
        if stack := _stack(self.thread(sample)):
            if not self._lately or self._lately[-1][2] != stack:
                self._changed_ns = sample.at_ns
            self._lately.append((sample.at_ns, own_frame(stack), stack))
        self.pending.append(sample)

    def thread(self, sample: StackSamples) -> ThreadStack:
        """The Python thread that has launched most of late, or else the main thread."""
        launches = Counter(self._launchers)
        return max(sample.threads, key=lambda thread: launches[thread.tid or 0])

    def count(self, sample: StackSamples, state: CallState) -> None:
        self._launchers.append(state.tid)
        # A native thread, such as autograd's, works for the Python thread that waits for it.
        own = next((each for each in sample.threads if each.tid == state.tid), None)
        if self._profiled and state.kind == "sync" and own is None:
            return  # a profile has autograd's operators, so this is a thread that the profiler did not follow
        thread = own or self.thread(sample)
        hidden = state.kind == "stall" and sample.gpu_busy
        if state.kind != "other" and not hidden and (stack := _stack(thread)):
            self._places[state.kind].add(own_frame(stack), stack)

    def sites(self) -> Sites:
        lately, last_ns = _Places(), self._lately[-1][0] if self._lately else 0
        for index, (at_ns, frame, stack) in enumerate(self._lately):
            if at_ns >= last_ns - _LATELY_NS or index >= len(self._lately) - _LEAST_LATELY:
                lately.add(frame, stack)
        return Sites(
            samples=self._samples,
            stalls=self._places["stall"].sites(),
            syncs=self._places["sync"].sites(),
            lately=lately.sites(),
            unchanged_s=max(0, last_ns - self._changed_ns) / 1e9,
        )


class StackMatcher:
    """Sets each sample beside the calls round it, whichever of the two comes first."""

    def __init__(self) -> None:
        self.apis: Sequence[Api] = ()
        self._batches: deque[tuple[int, EventBatch]] = deque(maxlen=_KEPT_BATCHES)

    def add_calls(self, batch: EventBatch, sampled: Iterable[tuple[int, ProcessStacks]]) -> None:
        self._batches.append((last_return_ns(batch), batch))
        while len(self._batches) > 1 and sum(len(each.packed) for _, each in self._batches) > _KEPT_BYTES:
            self._batches.popleft()
        for process, stacks in sampled:
            self._settle(process, stacks, batch)

    def add_sample(self, sample: StackSamples, stacks: ProcessStacks) -> None:
        sample = replace(sample, threads=sample.threads[:MAX_THREADS])
        stacks.add(sample)
        earliest_ns = min(thread.at_ns or sample.at_ns for thread in sample.threads)
        for last_ns, batch in self._batches:
            if last_ns > earliest_ns:
                self._settle(sample.process, stacks, batch)

    def _settle(self, process: int, sampled: ProcessStacks, batch: EventBatch) -> None:
        while sampled.pending:
            sample = sampled.pending[0]
            if (at_ns := sampled.thread(sample).at_ns) is not None:
                if not (state := call_state_at(at_ns, process, batch, self.apis)):
                    return
                sampled.count(sample, state)
            sampled.pending.popleft()


def _stack(thread: ThreadStack) -> Stack:
    """A recording may hold more than the agent would send."""
    return tuple(
        frame
        if len(frame.file) <= MAX_TEXT >= len(frame.function)
        else Frame(frame.file[-MAX_TEXT:], frame.line, frame.function[:MAX_TEXT])
        for frame in thread.frames[:MAX_FRAMES]
    )
