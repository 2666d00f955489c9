"""Cuts another tool's JSON export into events: one a line or pretty-printed, in a file that may still be growing."""

import io
from collections.abc import Iterator
from typing import TextIO

from kubectl_gpudebug.input_file import READ_ERRORS, LimitError

MAX_EVENT_CHARACTERS = 1 << 20

# Reading spends an allowance, and events add to it. So a file takes about as long as a real one of its size, at most.
_ALLOWANCE = 16 << 20  # in characters
_LINE_COST = 32
_EARNED_PER_CHARACTER = 4
_SHORTEST_EVENT = 64
_TOO_LITTLE = (
    f"it is mostly blank lines or other text than events, beyond the limit of {_ALLOWANCE >> 20} MiB or 500,000 lines"
)


class JsonExport:
    def __init__(self, file: TextIO) -> None:
        self.failure: Exception | None = None
        self._file = file
        self._line = ""  # as far as it has been written
        self._pretty = io.StringIO()  # the lines so far of a pretty-printed event
        self._allowance = _ALLOWANCE

    def events(self, *, last: bool) -> Iterator[str]:
        """The text of each new event, and of each stray line. Unless `last`, an unfinished one waits for its end."""
        while piece := self._read():
            self._allowance -= len(piece) + _LINE_COST
            self._line += piece
            if piece.endswith("\n") or len(self._line) >= MAX_EVENT_CHARACTERS:
                yield from self._take_line()
        if last:
            yield from self._take_line()
            if self._pretty.tell():
                yield self._take_pretty()

    def _read(self) -> str:
        if self._allowance < 0:
            self.failure = LimitError(_TOO_LITTLE)
        try:
            return "" if self.failure else self._file.readline(MAX_EVENT_CHARACTERS)
        except (*READ_ERRORS, UnicodeError) as error:
            self.failure = error
            return ""

    def _take_line(self) -> list[str]:
        line, self._line = self._line, ""
        events = []
        if self._pretty.tell():
            if line.startswith("}"):
                self._pretty.write("}")
                line = line[1:]  # files joined by cat may have no newline between them
            elif not line.startswith("{") and self._pretty.tell() < MAX_EVENT_CHARACTERS:
                self._pretty.write(line)
                return []
            events.append(self._take_pretty())
        if line.rstrip() == "{":
            self._pretty.write(line)
        elif line.strip():
            # kubectl logs --prefix and --timestamps put text in front.
            events.append(line[max(0, line.find("{")) :])
        for event in events:
            if len(event) >= _SHORTEST_EVENT and event.startswith("{") and event.rstrip().endswith("}"):
                self._allowance += _EARNED_PER_CHARACTER * len(event)
        return events

    def _take_pretty(self) -> str:
        text, self._pretty = self._pretty.getvalue(), io.StringIO()
        return text
