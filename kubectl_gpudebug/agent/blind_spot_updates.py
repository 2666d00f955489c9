"""Sends a blind spot when it arises or changes, and withdraws it when it has gone."""

import logging
from collections.abc import Callable, Mapping

from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.trace import BlindSpot

_log = logging.getLogger(__name__)


class BlindSpotUpdates:
    def __init__(self, emit: Callable[[Record], None]) -> None:
        self.current: dict[str, str] = {}
        self._emit = emit

    def note(self, key: str, text: str) -> None:
        """An empty text withdraws it."""
        if text == self.current.get(key, ""):
            return
        if text:
            self.current[key] = text
        else:
            del self.current[key]
        _log.debug("blind spot (%s): %s", key, text or "gone")
        self._emit(BlindSpot(key, text))

    def note_only(self, spots: Mapping[str, str]) -> None:
        """Withdraws all others."""
        for key in self.current.keys() - spots.keys():
            self.note(key, "")
        for key, text in spots.items():
            self.note(key, text)
