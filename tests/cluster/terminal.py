"""The plugin on a terminal of its own."""

import contextlib
import os
import re
import termios
import threading
import time

from tests.bed.host import wait_for

_NEW_LINE = re.compile(r"\x1b\[\d+;\d+H|\n")
_ESCAPE = re.compile(r"\x1b\[[ -?]*[@-~]")


class Terminal:
    def __init__(self, descriptor, process):
        self.process = process
        self._descriptor = descriptor
        self._chunks = []
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def type(self, keys):
        """What was drawn before no longer counts as seen."""
        self._chunks = []
        os.write(self._descriptor, keys.encode())

    def drawn(self):
        return b"".join(self._chunks).decode(errors="replace")

    def sees(self, pattern):
        """Waits until a line that matches is drawn, and returns the time at which it was seen."""

        def drawn():
            lines = _NEW_LINE.split(self.drawn())
            lines = [_ESCAPE.sub("", line) for line in lines]
            found = any(re.search(pattern, line) for line in lines)
            assert found or self.reader.is_alive(), "\n".join(lines[-40:])
            return found

        wait_for(drawn, f"{pattern!r} on the screen", interval_s=0.05)
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def _read(self):
        with contextlib.suppress(OSError):
            while chunk := os.read(self._descriptor, 1 << 16):
                self._chunks.append(chunk)


@contextlib.contextmanager
def on_a_terminal(namespace, *arguments, env=None):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (30, 160))
    environment = {"TERM": "xterm-256color", "COLUMNS": None, "LINES": None, **(env or {})}
    with namespace.start_plugin(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        terminal = Terminal(ours, process)
        try:
            yield terminal
        finally:
            process.kill()
            terminal.reader.join(5)
            os.close(ours)
