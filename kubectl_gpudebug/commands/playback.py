"""Showing a recording, for `replay` and `demo`."""

import math

from kubectl_gpudebug.commands.display import is_full_screen, load_view
from kubectl_gpudebug.commands.options import OutputFormat
from kubectl_gpudebug.commands.signals import stopping_on_signals
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.session.playback import Playback


def play(source: RecordSource, label: str, speed: float | None, output: OutputFormat, stays_open: bool = True) -> None:
    watched = is_full_screen(output)
    playback = Playback(source, speed or (1 if watched else math.inf), label, stays_open=stays_open and watched)
    view = load_view(output)
    with stopping_on_signals(playback.stop):
        view(playback)
