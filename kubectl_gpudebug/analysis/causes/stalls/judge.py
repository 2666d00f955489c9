"""The cause of each look that fell in a stall: from its stack, the threads' states, and the I/O round it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from kubectl_gpudebug.analysis.aggregate.stacks.looks import Gap, Look
from kubectl_gpudebug.analysis.aggregate.stacks.places import Sources
from kubectl_gpudebug.analysis.catalog.stack_signs import LINE_SIGNS, NEXT_ITEM, Meaning
from kubectl_gpudebug.analysis.catalog.user_code import users_frames
from kubectl_gpudebug.analysis.causes.stack_meaning import meaning_of, signs_of
from kubectl_gpudebug.analysis.model.stacks import Stack, StallKind
from kubectl_gpudebug.records.stacks import Frame, ThreadStack
from kubectl_gpudebug.records.totals import Direction

LONG_STALL_NS = 300_000_000
LEAST_CHECKPOINT_BYTES_PER_S = 10 << 20
LEAST_DATA_BYTES_PER_S = 1 << 20
_LEAST_READ_BACK_BYTES, _MOST_READ_BACK_SHARE = 16 << 20, 0.1
_LEAST_WORKING_LOOKS = 3
_ALWAYS_SHARE = 0.97  # a few stacks are torn

PHASES: tuple[StallKind, ...] = ("checkpoint", "evaluation")
_WHOLE_STALLS: tuple[StallKind, ...] = (*PHASES, "compile")
_UNNAMED = (None, "host-work", "blocking-call", "lock")
# What a stack shows outranks what its thread waits for. Of several, the first holds.
_BY_STACK: dict[Meaning, StallKind] = {
    "gc": "gc",
    "compile": "compile",
    "checkpoint": "checkpoint",
    "evaluation": "evaluation",
    "tokenizer": "tokenizer",
    "loader": "loader",
}
_NOT_THE_HOSTS: tuple[Meaning, ...] = ("collective", "sync", "prompt", "requests")
_STATE_BY_SIGN: dict[Meaning, str] = {"network": "socket", "child": "child", "sleep": "sleep", "lock": "lock"}
_BLOCKED = ("sleep", "socket", "pipe", "child", "reading", "writing", "events")


@dataclass(slots=True)
class Judged:
    look: Look
    cause: StallKind | None
    state: str | None  # the launching thread's
    sign: Frame | None = None  # the frame that shows the cause

    @property
    def stack(self) -> Stack:
        return self.look.threads[0].frames


class Judge:
    """For the looks of one process."""

    def __init__(self, looks: Sequence[Look], sources: Sources, copied_bytes: Counter[Direction], *, fed: bool) -> None:
        """`fed`: its stalls end in uploads."""
        self._sources, self._fed = sources, fed
        self._reads_back = copied_bytes["DtoH"] >= _LEAST_READ_BACK_BYTES
        self.uploads_new_data = fed and copied_bytes["DtoH"] <= _MOST_READ_BACK_SHARE * copied_bytes["HtoD"]
        seen = Counter(function for look in looks for function in _functions(look.threads[0].frames))
        working = [look.threads[0].frames for look in looks if look.kind != "stall"]
        self._always = {function for function, count in seen.items() if count >= _ALWAYS_SHARE * len(looks)}
        # The functions that launch work, each with the last line at which it did.
        frames = sorted({frame for stack in set(working) for frame in stack}, key=lambda frame: frame.line)
        self._loop_lines = {(frame.file, frame.function): frame.line for frame in frames}
        self._is_python = bool(seen)
        self._saw_work = len(working) >= _LEAST_WORKING_LOOKS
        self._gil_is_contended = any(
            gil_holder(look) and any(thread.state == "gil" for thread in look.threads[:1]) for look in looks
        )

    def judge_all(self, stalled: Sequence[Look]) -> list[Judged]:
        judged = [self._judge(look) for look in stalled]
        by_gap: defaultdict[Gap | None, list[Judged]] = defaultdict(list)
        for each in judged:
            by_gap[each.look.gap].append(each)
        for gap, together in by_gap.items():
            if gap and gap.length_ns >= LONG_STALL_NS:
                self._spread_phase(together)
        self._spread_loading(judged)
        return judged

    def by_stack(self, stack: Stack, *, only_computes: bool = False) -> tuple[StallKind, Frame] | None:
        """A function that the thread never leaves is the program itself, whatever it is called."""
        signs = signs_of(stack)
        for meaning, cause in _BY_STACK.items():
            for sign in (each for each in signs if each.meaning == meaning):
                never_left = (sign.frame.file, sign.frame.function) in self._always
                if never_left and (meaning == "evaluation" or (sign.guessed and self._saw_work)):
                    continue
                if not (only_computes and sign.guessed and meaning == "checkpoint"):
                    return cause, sign.frame
        return None

    def line_sign(self, stack: Stack) -> Meaning | None:
        """Only while the user's line is the innermost."""
        source = self._sources.get((stack[0].file, stack[0].line), "") if stack else ""
        return next((meaning for meaning, pattern in LINE_SIGNS if re.search(pattern, source)), None)

    def _judge(self, look: Look) -> Judged:
        stack, state = look.threads[0].frames, self._state(look)
        if look.collecting and (state in ("running", "gil") or any(thread.holds_gil for thread in look.threads)):
            return Judged(look, "gc", state)
        if state == "gil":
            return Judged(look, "gil" if self._gil_is_contended else None, state)
        writes = (disk_bytes_per_s([look])[1] or 0) >= LEAST_DATA_BYTES_PER_S
        if found := self.by_stack(stack, only_computes=state == "running" and not (writes or self._reads_back)):
            return Judged(look, found[0], state, found[1])
        if meaning_of(stack) in _NOT_THE_HOSTS:
            return Judged(look, None, state)
        if (line := self.line_sign(stack)) in _BY_STACK:
            return Judged(look, _BY_STACK[line], state)
        if self._fed and (self._takes_next_item(stack) or _receives_data(look, state)):
            return Judged(look, "loader", state)
        return Judged(look, self._by_state(stack, state), state)

    def _state(self, look: Look) -> str | None:
        """States are read a moment after the stacks, when a short stall may be over. Who holds the GIL is exact."""
        thread, gap = look.threads[0], look.gap
        meanings = [sign.meaning for sign in signs_of(thread.frames)]
        in_time = gap is not None and look.states_at_ns is not None and look.states_at_ns <= gap.end_ns
        if thread.holds_gil:
            return "running"
        # In backward() it waits for autograd's thread, which may be the one that needs the GIL.
        if in_time and thread.state and not (thread.state == "lock" and "backward" in meanings):
            return thread.state
        if shown := next(
            filter(None, map(_STATE_BY_SIGN.get, (*meanings, self.line_sign(thread.frames) or "other"))), None
        ):
            return shown
        return "gil" if self._gil_is_contended and gil_holder(look) else None

    def _by_state(self, stack: Stack, state: str | None) -> StallKind | None:
        if self._is_python and not users_frames(stack):
            return None  # a library on its own, such as a server's pool of threads
        if state == "running":
            return "host-work"
        if state in _BLOCKED:
            return "blocking-call"
        # Native code waits on the same kind of lock for its own threads, as OpenMP does.
        unread = bool(stack) and stack[0] in users_frames(stack) and (stack[0].file, stack[0].line) not in self._sources
        if state == "lock" and (unread or "lock" in (meaning_of(stack), self.line_sign(stack))):
            return "lock"
        return None

    def _takes_next_item(self, stack: Stack) -> bool:
        """The loop that launches the work is asking an iterator for its next batch."""
        return any(
            NEXT_ITEM.search(self._sources.get((frame.file, frame.line), ""))
            and (self._loop_lines.get((frame.file, frame.function), 0) >= frame.line or not self._saw_work)
            for frame in stack[1:]
        )

    def _spread_phase(self, together: Sequence[Judged]) -> None:
        """Over one long stall. Saving and uploading in one function are one checkpoint, and so is heavy writing."""
        unnamed = [each for each in together if each.cause in _UNNAMED]
        for phase in _WHOLE_STALLS:
            shown = [each for each in together if each.cause == phase]
            places = {place for each in shown for place in self._places(each.stack)}
            for each in unnamed:
                if each.cause in _UNNAMED and (2 * len(shown) >= len(together) or places & self._places(each.stack)):
                    each.cause = phase
        writes = (disk_bytes_per_s([each.look for each in unnamed])[1] or 0) >= LEAST_CHECKPOINT_BYTES_PER_S
        for each in unnamed if writes and self._reads_back else ():
            each.cause = "checkpoint" if each.cause in _UNNAMED else each.cause

    def _spread_loading(self, judged: Sequence[Judged]) -> None:
        """What else a function does that decodes samples, such as resizing them, is loading too."""
        loading = (each.stack for each in judged if each.cause == "loader" and each.sign)
        places = {place for stack in loading for place in self._places(stack, depth=1)}
        for each in judged:
            if each.cause == "host-work" and places & self._places(each.stack):
                each.cause = "loader"

    def _places(self, stack: Stack, depth: int | None = None) -> set[object]:
        """The user's functions in it. Of one that launches work, and so does many things, only the innermost line."""
        frames = users_frames(stack)[:depth]
        general = self._always | self._loop_lines.keys()
        return {*frames[:1], *({(frame.file, frame.function) for frame in frames} - general)}


def gil_holder(look: Look) -> ThreadStack | None:
    """If it is not the launching thread."""
    return next((thread for thread in look.threads[1:] if thread.holds_gil), None)


def disk_bytes_per_s(looks: Sequence[Look]) -> tuple[float | None, float | None]:
    """Read and written, in the half seconds that hold these looks."""
    samples = {
        id(look.host): look.host for look in looks if look.host and look.host.disk_read_bytes is not None
    }.values()
    if not (seconds := sum(sample.end_ns - sample.start_ns for sample in samples) / 1e9):
        return None, None
    read, written = (
        sum(max(0, size or 0) for size in sizes)
        for sizes in zip(*((s.disk_read_bytes, s.disk_written_bytes) for s in samples), strict=True)
    )
    return read / seconds, written / seconds


def _receives_data(look: Look, state: str | None) -> bool:
    if state != "socket" or not (host := look.host) or host.host_network:
        return state == "reading"
    received_bytes = (host.network_received_bytes or 0) - (host.network_sent_bytes or 0)
    return received_bytes * 1e9 >= LEAST_DATA_BYTES_PER_S * (host.end_ns - host.start_ns)


@lru_cache(maxsize=2048)
def _functions(stack: Stack) -> frozenset[tuple[str, str]]:
    return frozenset((frame.file, frame.function) for frame in stack)
