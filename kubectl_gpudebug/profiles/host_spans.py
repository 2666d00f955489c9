"""What a profile says the host was doing: its Python frames, annotations and operators, read as stacks."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from kubectl_gpudebug.analysis.catalog.stack_signs import LOADING_A_BATCH, STEP_MARKS
from kubectl_gpudebug.profiles.events import Events
from kubectl_gpudebug.profiles.profile import Profile, number_of
from kubectl_gpudebug.records.stacks import ANNOTATION, MAX_FRAMES, MAX_TEXT, OPERATOR, Frame, ThreadStack

SAMPLES = 1000

_PYTHON = re.compile(r"(.*)\((\d{1,9})\): (.*)", re.DOTALL)
_BUILT_IN = re.compile(r"<built-in (?:function|method) (\w+)")
_MOST_CALLERS = 15
_OUTER_FRAMES = 16  # of a stack that is too deep


def spans_named(events: Events, profile: Profile, wanted: Callable[[str], object]) -> Iterator[tuple[int, int, str]]:
    """The start, the end and the name of each."""
    names = {number: name for (_, name), number in events.span_names.items() if wanted(name)}
    spans = events.spans
    for at in (at for at, what in enumerate(spans.what) if what in names) if names else ():
        start_ns = round((spans.start_us[at] - profile.origin_us) * 1000)
        yield start_ns, start_ns + round(spans.duration_us[at] * 1000), names[spans.what[at]]


def step_spans(events: Events, profile: Profile) -> list[tuple[int, int]]:
    """By the best kind of mark that recurs. The profiler often stops just after a step has begun: that is no step."""
    marks = ({span[:2] for span in spans_named(events, profile, mark.match)} for mark in STEP_MARKS)
    steps = sorted(next((spans for spans in marks if len(spans) > 1), ()))
    starts_ns = profile.calls.start_ns
    return [step for step in steps if bisect_left(starts_ns, step[1]) - bisect_left(starts_ns, step[0]) > 1]


def only_load_ns(events: Events, profile: Profile) -> int:
    """A profile of one step loads its only batch before its first CUDA call, and so outside the window."""
    loads = list(spans_named(events, profile, LOADING_A_BATCH.match))
    if not loads or any(0 < end_ns < profile.duration_ns for _, end_ns, _ in loads):
        return 0
    return max((profile.idle_ns(start_ns, end_ns) for start_ns, end_ns, _ in loads if end_ns <= 0), default=0)


def sample_stacks(events: Events, profile: Profile) -> list[tuple[int, tuple[ThreadStack, ...]]]:
    """Of the main thread and those that call CUDA, at even distances."""
    callers = [tid for tid, _ in Counter(profile.calls.tid).most_common(_MOST_CALLERS)]
    order = list(dict.fromkeys((profile.pid, *callers)))
    tids = [number_of(tid) if pid == events.pid else None for pid, tid in events.threads]
    frames = [_frame(*name) for name in events.span_names]
    spacing_us = profile.duration_ns / 1000 / SAMPLES
    first_us = profile.origin_us + spacing_us / 2
    open_at: defaultdict[tuple[int, int | None], list[tuple[float, Frame]]] = defaultdict(list)
    spans = events.spans
    for start_us, duration_us, what, thread in zip(
        spans.start_us, spans.duration_us, spans.what, spans.thread, strict=True
    ):
        first, last = -((first_us - start_us) // spacing_us), (start_us + duration_us - first_us) // spacing_us
        if first <= last and (frame := frames[what]) and tids[thread] in order:
            for sample in range(max(0, int(first)), min(SAMPLES, int(last) + 1)):
                if len(stack := open_at[sample, tids[thread]]) < 16 * MAX_FRAMES:
                    stack.append((duration_us, frame))
    samples = []
    for sample in range(SAMPLES):
        at_ns = round((sample + 0.5) * spacing_us * 1000)
        stacks = (ThreadStack(tid, _stack(open_at[sample, tid])) for tid in order if (sample, tid) in open_at)
        if threads := tuple(stacks):
            samples.append((at_ns, threads))
    return samples


def _stack(spans: list[tuple[float, Frame]]) -> tuple[Frame, ...]:
    """Of two spans that hold the same instant, the shorter is the inner one."""
    frames = [frame for _, frame in sorted(spans, key=lambda span: -span[0])][::-1]
    del frames[MAX_FRAMES - _OUTER_FRAMES : -_OUTER_FRAMES]
    return tuple(frames)


def _frame(category: str, name: str) -> Frame | None:
    if category == "overhead" or name.startswith("nn.Module: ") or any(mark.match(name) for mark in STEP_MARKS):
        return None
    if category == "python_function":
        if python := _PYTHON.fullmatch(name):
            return Frame(python[1][-MAX_TEXT:], int(python[2]), python[3][:MAX_TEXT])
        built_in = _BUILT_IN.match(name)
        return Frame(OPERATOR, 0, built_in[1][:MAX_TEXT]) if built_in else Frame(ANNOTATION, 0, name[:MAX_TEXT])
    # Until 2022, annotations were filed with the operators.
    return Frame(ANNOTATION if category == "user_annotation" or "#" in name else OPERATOR, 0, name[:MAX_TEXT])
