"""The events of one trace that matter, in columns: a few dozen bytes for each, whatever the file spent on it."""

from array import array
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import msgspec

from kubectl_gpudebug.analysis.model.limits import HOW_TO_PROFILE
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.profiles.chrome_json import EXPORT_HINT, Document, Event, NoGpuTraceError, read_pieces
from kubectl_gpudebug.records.profile import WorkKind

MAX_EVENTS = 50_000_000
MAX_NAMES = 200_000
SHORTEST_SPAN_US = 10.0  # a shorter function is as good as never sampled, and its caller stays

_MAX_NAME = 4096
_MAX_US = 4e15  # microseconds since 1970, for decades yet
_OWN_CALLS_SHARE = 0.9
# The categories, as they are named today and as they were until 2022.
_CALLS = {"cuda_runtime", "cuda_driver", "Runtime"}
_WORK = dict.fromkeys(("kernel", "Kernel"), WorkKind.KERNEL)
_WORK |= dict.fromkeys(("gpu_memcpy", "Memcpy"), WorkKind.COPY) | dict.fromkeys(
    ("gpu_memset", "Memset"), WorkKind.MEMSET
)
_SPANS = {"python_function", "user_annotation", "cpu_op", "Operator", "overhead"}
_Key = TypeVar("_Key", bound=Hashable)


class Numbering(dict[_Key, int], Generic[_Key]):
    """Gives each new key the next number."""

    def __missing__(self, key: _Key) -> int:
        self[key] = len(self)
        return self[key]


class Work(NamedTuple):
    """What many events on the GPU have in common."""

    kind: WorkKind
    name: str
    device: int
    stream: int
    shape: tuple[int, ...]  # a kernel's grid and block


class Columns:
    def __init__(self) -> None:
        self.start_us, self.duration_us = array("d"), array("d")
        self.what, self.thread = array("I"), array("I")  # the numbers that `Events` gave its name and its thread
        self.correlation, self.size_bytes = array("q"), array("q")


class _Arguments(msgspec.Struct, gc=False):
    correlation: int | None = None
    device: int | None = None
    stream: int | None = None
    bytes: int | None = None
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()


_read_arguments = msgspec.json.Decoder(_Arguments | None, strict=False).decode
_NO_ARGUMENTS = _Arguments()


class Events:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.calls, self.work, self.spans = Columns(), Columns(), Columns()
        self.call_names: Numbering[str] = Numbering()
        self.work_kinds: Numbering[Work] = Numbering()
        self.span_names: Numbering[tuple[str, str]] = Numbering()  # with their categories
        self.threads: Numbering[tuple[int | str | None, int | str | None]] = Numbering()
        self.header = Document([])
        for self.header in read_pieces(path):
            try:
                self._add(self.header.trace_events)
            except (msgspec.DecodeError, OverflowError) as error:
                raise GpuDebugError(f"{path} has an event with strange arguments: {error}", EXPORT_HINT) from error
            self.header.trace_events.clear()
            self._check_size()
        self._check_kind()
        self.pid = self._only_process()

    def _add(self, events: list[Event]) -> None:
        """One loop with no call for each event, since there are millions."""
        calls, work, spans, threads = self.calls, self.work, self.spans, self.threads
        for event in events:
            category, start_us, duration_us = event.cat, event.ts, event.dur
            if duration_us is None or start_us is None or not (0 <= duration_us < _MAX_US and abs(start_us) < _MAX_US):
                continue
            if category in _SPANS:
                if duration_us < SHORTEST_SPAN_US:
                    continue
                columns = spans
                what = self.span_names[category, (event.name or "").partition(" at 0x")[0][:_MAX_NAME]]
                spans.thread.append(threads[event.pid, event.tid])
            elif category in _CALLS:
                columns, what = calls, self.call_names[(event.name or "")[:_MAX_NAME]]
                calls.thread.append(threads[event.pid, event.tid])
                calls.correlation.append((_read_arguments(event.args) or _NO_ARGUMENTS).correlation or 0)
            elif category in _WORK:
                given = _read_arguments(event.args) or _NO_ARGUMENTS
                device = event.pid if given.device is None and isinstance(event.pid, int) else given.device
                name, shape = (event.name or "")[:_MAX_NAME], given.grid + given.block
                columns, what = (
                    work,
                    self.work_kinds[Work(_WORK[category], name, device or 0, given.stream or 0, shape)],
                )
                work.correlation.append(given.correlation or 0)
                work.size_bytes.append(given.bytes or 0)
            else:
                continue
            columns.start_us.append(start_us)
            columns.duration_us.append(duration_us)
            columns.what.append(what)

    def _check_size(self) -> None:
        events = len(self.calls.what) + len(self.work.what) + len(self.spans.what)
        names = max(len(self.call_names), len(self.work_kinds), len(self.span_names), len(self.threads))
        if events > MAX_EVENTS or names > MAX_NAMES:
            raise GpuDebugError(
                f"{self.path} holds more than {MAX_EVENTS:,} events, or {MAX_NAMES:,} different ones",
                "Profile fewer steps: a handful is enough.",
            )

    def _check_kind(self) -> None:
        devices = " ".join(device.name or "" for device in self.header.device_properties or ())
        again = f"Profile again on an NVIDIA GPU. {HOW_TO_PROFILE}"
        if any(name.startswith("hip") for name in self.call_names) or "AMD" in devices:
            raise GpuDebugError(
                f"{self.path} is from an AMD GPU (ROCm), and only NVIDIA's CUDA is understood",
                "Open it at ui.perfetto.dev, or in AMD's own tools.",
            )
        if self.work.what and not self.calls.what:
            cause = "has GPU work but no CUDA calls: it is not from an NVIDIA GPU, or the calls were filtered out"
        elif self.calls.what and not self.work.what:
            cause = "has CUDA calls but no work on the GPU: the job gave it none, or CUPTI could not record it"
            again = "Profile steps that use the GPU. If these do, look for a CUPTI warning in the job's log."
        elif not self.calls.what and self.span_names:
            cause = "is CPU-only: it has no CUDA calls and no GPU work"
        elif not self.calls.what:
            cause, again = "is a Chrome trace, but has none of the PyTorch profiler's events", EXPORT_HINT
        else:
            return
        raise NoGpuTraceError(f"{self.path} {cause}", again)

    def _only_process(self) -> int | str | None:
        owners = [pid for pid, _ in self.threads]
        calls: Counter[int | str | None] = Counter()
        for thread, count in Counter(self.calls.thread).items():
            calls[owners[thread]] += count
        pid, count = calls.most_common(1)[0]
        if count < _OWN_CALLS_SHARE * calls.total():
            raise GpuDebugError(
                f"{self.path} holds the calls of {len(calls)} processes, as a merged trace does",
                "Name the folder of the original files, with one for each rank.",
            )
        return pid
