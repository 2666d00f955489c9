"""-v: the flag, kubectl's spellings of it, and the log on stderr."""

import functools
import re
import sys
from typing import Annotated, Any

import typer

from kubectl_gpudebug import __version__

FLAG = "-v"

_SPELLING = re.compile(r"(?:-v+|--v|--verbose)(?:=?(\d+))?")
_HELP = "Log what the client and the agent do, on stderr."


def without_levels(arguments: list[str]) -> list[str]:
    """kubectl's -v=6, -v 6 and --v=6 become -v, as there is one level. Level 0 is no log."""
    words, rest = [], list(arguments)
    while rest and rest[0] != "--":
        word = rest.pop(0)
        if match := _SPELLING.fullmatch(word):
            takes_next = not match[1] and word in ("-v", "--v") and rest and re.fullmatch(r"\d\d?", rest[0])
            level = rest.pop(0) if takes_next else match[1]
            words += [FLAG] if level is None or level.strip("0") else []
        else:
            words.append(word)
    return words + rest


@functools.cache
def verbose_option() -> Any:
    """typer builds an option only from a function's parameter."""
    option = typer.Option("--verbose", FLAG, callback=_on_flag, expose_value=False, help=_HELP)

    def declare(verbose: Annotated[bool, option] = False) -> None: ...

    app = typer.Typer(add_completion=False)
    app.command()(declare)
    return typer.main.get_command(app).params[0]


def _on_flag(wanted: bool) -> None:
    if wanted:
        start_log()


def start_log() -> None:
    import logging

    from kubectl_gpudebug.commands.progress import LOG
    from kubectl_gpudebug.records.redaction import hide_secrets

    class ToStderr(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            LOG.add(hide_secrets(self.format(record)))

    # Not the root logger: libraries log headers, which hold credentials.
    log = logging.getLogger("kubectl_gpudebug")
    if not log.handlers:
        handler = ToStderr()
        handler.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(message)s", "%H:%M:%S"))
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)
        log.propagate = False
        log.debug("gpu-debug %s, Python %s on %s", __version__, sys.version.split()[0], sys.platform)
