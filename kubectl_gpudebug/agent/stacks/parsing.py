"""From py-spy's output, whose every string is the target's, to a bounded record."""

import re
from datetime import datetime

import msgspec

from kubectl_gpudebug.agent.stacks.spy import Dump, SpyError
from kubectl_gpudebug.records.stacks import MAX_FRAMES, MAX_TEXT, MAX_THREADS, Frame, StackSamples, ThreadStack

_OUTERMOST_FRAMES = 16  # under a framework, the user's own code is at the outer end
# A frame takes about 20 µs. Much longer means that py-spy lost the CPU on the way, at an unknown point.
_MOST_NS_PER_FRAME, _SLACK_NS = 100_000, 500_000
_LOGGED = rb"(?m)^\[(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)\.(\d{9})Z INFO +py_spy::python_spy\] "
_READING_BEGAN = re.compile(_LOGGED + rb"Found interpreter at")
_READING_ENDED = re.compile(_LOGGED + rb"looking up thread names")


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
    """When each thread's innermost frame was read. py-spy goes through them in order, at an even pace."""
    began_ns, ended_ns = _logged_ns(_READING_BEGAN, dump), _logged_ns(_READING_ENDED, dump)
    total = sum(depths)
    if not (began_ns and ended_ns and 0 <= ended_ns - began_ns <= _SLACK_NS + total * _MOST_NS_PER_FRAME):
        return [None] * len(depths)
    # Before the first frame it lists the threads, which takes about as long as a frame for each.
    step_ns = (ended_ns - began_ns) // (total + len(depths))
    instants: list[int | None] = []
    for depth in depths:
        instants.append(ended_ns - total * step_ns)
        total -= depth
    return instants


def _logged_ns(line: re.Pattern[bytes], dump: Dump) -> int | None:
    if not (match := line.search(dump.log)):
        return None
    try:
        unix_s = int(datetime.fromisoformat(match[1].decode() + "Z").timestamp())
    except ValueError:
        return None
    at_ns = unix_s * 10**9 + int(match[2]) - dump.unix_offset_ns
    return at_ns if dump.start_ns <= at_ns <= dump.end_ns else None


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
