"""From py-spy's output, whose every string is the target's, to a bounded record."""

import re

import msgspec

from kubectl_gpudebug.agent.stacks.spy import Dump, SpyError
from kubectl_gpudebug.records.stacks import MAX_FRAMES, MAX_TEXT, MAX_THREADS, Frame, StackSamples, ThreadStack

_OUTERMOST_FRAMES = 16  # under a framework, the user's own code is at the outer end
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


_decode = msgspec.json.Decoder(list[_Thread]).decode


def parse(dump: Dump, process: int, main_tid: int) -> StackSamples:
    try:
        threads = _decode(dump.output)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise SpyError(_complaint(dump.log)) from None
    if not any(thread.frames for thread in threads):
        raise SpyError("no thread is running Python code")
    instants = _instants_ns(dump, [len(thread.frames) for thread in threads])
    # Python lists its threads from the newest to the oldest.
    main, *others = reversed(list(zip(threads, instants, strict=True)))
    others = sorted((other for other in others if other[0].frames), key=lambda other: not other[0].owns_gil)
    # A forked process may still hold its parent's ID for the main thread.
    tid = main_tid if main[0].thread_name == "MainThread" else _tid(main[0]) or main_tid
    stacks = [ThreadStack(tid, _frames(main[0]), main[1])]
    stacks += (ThreadStack(_tid(thread), _frames(thread), at_ns) for thread, at_ns in others[: MAX_THREADS - 1])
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


def _tid(thread: _Thread) -> int | None:
    return thread.os_thread_id if 0 < (thread.os_thread_id or 0) < 1 << 32 else None


def _frames(thread: _Thread) -> tuple[Frame, ...]:
    frames = thread.frames
    if len(frames) > MAX_FRAMES:
        frames = frames[: MAX_FRAMES - _OUTERMOST_FRAMES] + frames[-_OUTERMOST_FRAMES:]
    return tuple(
        Frame(frame.filename[-MAX_TEXT:], min(max(0, frame.line), 1 << 31), frame.name[:MAX_TEXT]) for frame in frames
    )


def _complaint(log: bytes) -> str:
    said = re.search(rb"(?m)^(?:Error: |(?=Permission Denied|memory allocation))(.+)", log)
    return f'py-spy said "{said[1][:MAX_TEXT].decode(errors="replace")}"' if said else "py-spy gave no stacks"
