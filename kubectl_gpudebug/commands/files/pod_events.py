"""Follows an export of Tetragon or Hubble, and keeps one pod's part of it."""

import itertools
import time
from pathlib import Path
from typing import TextIO

import msgspec

from kubectl_gpudebug.commands.files.event_formats import Event, Format
from kubectl_gpudebug.commands.files.event_stream import JsonExport
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.input_file import LimitError, open_text
from kubectl_gpudebug.records.security import SeenFlow, SeenProgram
from kubectl_gpudebug.text.units import counted

MAX_KEPT = 200

_SAMPLED_EVENTS = 50
_TURN_S = 0.1


def check_export(path: Path, format: Format) -> None:
    """An empty file passes, since its writer may just have started."""
    with open_text(path, errors="replace") as file:
        export = JsonExport(file)
        sample = itertools.islice(export.events(last=True), _SAMPLED_EVENTS)
        known = [_event(text, format) is not None for text in sample]
    if isinstance(export.failure, LimitError):
        raise GpuDebugError(
            f"{path} is not a JSON export of {format.tool}: {export.failure}",
            f"Check where it came from. To make one:\n  {format.how_to_export}",
        )
    if known and not any(known):
        raise GpuDebugError(
            f"{path} is not a JSON export of {format.tool}",
            f"It should hold one event after another, not an array. To make one:\n  {format.how_to_export}",
        )


class PodEvents:
    def __init__(self, file: TextIO, format: Format, namespace: str, pod: str) -> None:
        self.seen: dict[SeenProgram | SeenFlow, None] = {}  # the latest last
        self._export = JsonExport(file)
        self._format = format
        self._pod = namespace, pod
        self._matched = self._lost = self._damaged = 0
        self._caught_up = False

    def read(self, *, last: bool) -> None:
        """Unless `last`, it reads for a moment only, so that a large file does not hold up the trace."""
        until_s = time.monotonic() + _TURN_S
        for text in self._export.events(last=last):
            # Most of a node's events are other pods', and searching costs far less than decoding.
            if self._pod[1] in text or self._format.loss_key in text:
                self._add(_event(text, self._format))
            if not last and time.monotonic() > until_s:
                return
        self._caught_up = True

    def gaps(self) -> str:
        """What the export does not show; empty if nothing."""
        gaps = []
        if self._caught_up and not self._matched:
            gaps.append(f"has no event of pod {'/'.join(self._pod)}; it may be from another node or time")
        if self._lost:
            gaps.append(f"reports {counted(self._lost, 'lost event')}")
        if self._damaged:
            gaps.append(f"has {counted(self._damaged, 'cut or unreadable event')}")
        if self._export.failure:
            gaps.append(f"could not be read to its end ({self._export.failure})")
        return f"The {self._format.tool} export {', and '.join(gaps)}." if gaps else ""

    def _add(self, event: Event | None) -> None:
        if event is None:
            self._damaged += 1
            return
        self._lost += max(0, event.lost)
        self._matched += self._pod in event.pods
        for seen in event.seen if event.pods[:1] == (self._pod,) else ():
            self.seen.pop(seen, None)
            self.seen[seen] = None
            # By kind, so that a busy probe's processes cannot push out the flows.
            if len(self.seen) > MAX_KEPT:
                alike = [kept for kept in self.seen if type(kept) is type(seen)]
                if len(alike) > MAX_KEPT:
                    del self.seen[alike[0]]


def _event(text: str, format: Format) -> Event | None:
    try:
        return format.read(text)
    except (msgspec.DecodeError, RecursionError):
        return None
