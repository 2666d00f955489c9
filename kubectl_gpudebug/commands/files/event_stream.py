"""Cuts another tool's JSON export into events: one a line or pretty-printed, in a file that may still be growing."""

from collections.abc import Iterator
from typing import TextIO

from kubectl_gpudebug.input_file import READ_ERRORS

MAX_EVENT_CHARACTERS = 1 << 20


class JsonExport:
    def __init__(self, file: TextIO) -> None:
        self.failure: str | None = None
        self._file = file
        self._line = ""  # as far as it has been written
        self._pretty = ""  # the lines so far of a pretty-printed event

    def events(self, *, last: bool) -> Iterator[str]:
        """The text of each new event, and of each stray line. Unless `last`, an unfinished one waits for its end."""
        while piece := self._read():
            self._line += piece
            if piece.endswith("\n") or len(self._line) >= MAX_EVENT_CHARACTERS:
                yield from self._take_line()
        if last:
            yield from self._take_line()
            if self._pretty:
                yield self._take_pretty()

    def _read(self) -> str:
        try:
            return "" if self.failure else self._file.readline(MAX_EVENT_CHARACTERS)
        except (*READ_ERRORS, UnicodeError) as error:
            self.failure = str(error)
            return ""

    def _take_line(self) -> list[str]:
        line, self._line = self._line, ""
        events = []
        if self._pretty:
            if line.startswith("}"):
                self._pretty += "}"
                line = line[1:]  # files joined by cat may have no newline between them
            elif not line.startswith("{") and len(self._pretty) < MAX_EVENT_CHARACTERS:
                self._pretty += line
                return []
            events.append(self._take_pretty())
        if line.rstrip() == "{":
            self._pretty = line
        elif line.strip():
            # kubectl logs --prefix and --timestamps put text in front.
            events.append(line[max(0, line.find("{")) :])
        return events

    def _take_pretty(self) -> str:
        text, self._pretty = self._pretty, ""
        return text
