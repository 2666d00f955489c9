"""--record: saving a stream of records while it is shown."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from kubectl_gpudebug.records.source import RecordSource


@contextlib.contextmanager
def recording_to(path: Path | None, *, overwrite: bool) -> Iterator[Callable[[RecordSource], RecordSource]]:
    """Enter it before the pod is touched, so that a bad path fails first. It yields what wraps the source."""
    yield lambda source: source


def open_recording(path: Path) -> RecordSource:
    """As fast as it can be read."""
    raise NotImplementedError
