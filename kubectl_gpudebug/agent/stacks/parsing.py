"""From py-spy's output, whose every string is the target's, to a bounded record."""

import re
from collections.abc import Collection

import msgspec

from kubectl_gpudebug.agent.stacks.spy import Dump, SpyError
from kubectl_gpudebug.analysis.catalog.user_code import is_users
from kubectl_gpudebug.records.redaction import hide_secrets
from kubectl_gpudebug.records.stacks import MAX_FRAMES, MAX_TEXT, MAX_THREADS, Frame, StackSamples, ThreadStack

_INNERMOST_FRAMES, _OUTERMOST_FRAMES = 24, 24  # of a deep stack; between them, the user's frames and what they called
_READ_NS_PER_FRAME, _PRINT_NS_PER_FRAME, _PRINT_NS = 13_000, 2_000, 40_000  # measured


class _Frame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _Thread(msgspec.Struct):
    frames: list[_Frame]
    os_thread_id: int | None = None
    thread_name: str | None = None
    owns_gil: bool = False
    active: bool = False


_decode = msgspec.json.Decoder(list[_Thread]).decode


def parse(dump: Dump, process: int, main_tid: int, callers: Collection[int] = ()) -> StackSamples:
    """The main thread comes first, then the holder of the GIL, the `callers` of CUDA, and the threads that run."""
    try:
        threads = _decode(dump.output)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise SpyError(_complaint(dump.log)) from None
    if not any(thread.frames for thread in threads):
        raise SpyError("no thread is running Python code")
    instants = _instants_ns(dump, [len(thread.frames) for thread in threads])
    # Python lists its threads from the newest to the oldest.
    main, *others = reversed(list(zip(threads, instants, strict=True)))
    others = [other for other in others if other[0].frames]
    others.sort(key=lambda other: (not other[0].owns_gil, other[0].os_thread_id not in callers, not other[0].active))
    # A forked process may still hold its parent's ID for the main thread.
    tid = main_tid if main[0].thread_name == "MainThread" else _tid(main[0]) or main_tid
    stacks = [_stack(tid, *main)]
    stacks += (_stack(_tid(thread), thread, at_ns) for thread, at_ns in others[: MAX_THREADS - 1])
    return StackSamples(process, main[1] or dump.end_ns, tuple(stacks))


def _instants_ns(dump: Dump, depths: list[int]) -> list[int | None]:
    """When each thread's innermost frame was read. py-spy reads one thread, all their names, and then the others."""
    instants = [dump.first_read_ns and dump.first_read_ns - depths[0] * _READ_NS_PER_FRAME]
    unread = sum(depths[1:])
    printing_ns = _PRINT_NS + sum(depths) * _PRINT_NS_PER_FRAME
    for depth in depths[1:]:
        instants.append(dump.printed_ns and dump.printed_ns - printing_ns - unread * _READ_NS_PER_FRAME)
        unread -= depth
    return instants


def _stack(tid: int | None, thread: _Thread, at_ns: int | None) -> ThreadStack:
    name = thread.thread_name and hide_secrets(thread.thread_name[:MAX_TEXT])
    return ThreadStack(tid, _frames(thread), at_ns, name, thread.owns_gil)


def _tid(thread: _Thread) -> int | None:
    return thread.os_thread_id if 0 < (thread.os_thread_id or 0) < 1 << 32 else None


def _frames(thread: _Thread) -> tuple[Frame, ...]:
    frames = [
        Frame(each.filename[-MAX_TEXT:], min(max(0, each.line), 1 << 31), each.name[:MAX_TEXT])
        for each in thread.frames
    ]
    if len(frames) <= MAX_FRAMES:
        return tuple(frames)

    def dispensable(at: int) -> tuple[bool, bool, int]:
        at_an_end = at < _INNERMOST_FRAMES or at >= len(frames) - _OUTERMOST_FRAMES
        return not at_an_end, not any(map(is_users, frames[at : at + 2])), at

    return tuple(frames[at] for at in sorted(sorted(range(len(frames)), key=dispensable)[:MAX_FRAMES]))


def _complaint(log: bytes) -> str:
    said = re.search(rb"(?m)^(?:Error: |(?=Permission Denied|memory allocation))(.+)", log)
    return f'py-spy said "{said[1][:MAX_TEXT].decode(errors="replace")}"' if said else "py-spy gave no stacks"
