"""Recordings for tests, and the command line that reads them."""

import subprocess
import sys

from kubectl_gpudebug.commands.files.recording import recording_to
from kubectl_gpudebug.records.trace import TraceEnd
from tests.unit.traces import Source


def saved(path, records, *, overwrite=False):
    with recording_to(path, overwrite=overwrite) as recorded:
        list(recorded(Source([*records, TraceEnd("duration")])))
    return path


def gpu_debug(*arguments, **options):
    command = [sys.executable, "-m", "kubectl_gpudebug", *map(str, arguments)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
