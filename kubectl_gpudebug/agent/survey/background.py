"""Surveys the target over and over in a thread of its own, so that a slow or stuck read holds up nothing else."""

import threading
import time
from collections import deque
from collections.abc import Container

from kubectl_gpudebug.agent.survey.surveyor import Survey, Surveyor

_SHORTEST_REST_S, _LONGEST_REST_S = 0.25, 0.5
_MOST_CORES = 0.02  # a pod of many processes is surveyed less often


class SurveyThread:
    def __init__(self, surveyor: Surveyor, on_gpu: Container[int]) -> None:
        self._surveyor, self._on_gpu = surveyor, on_gpu
        self._latest: deque[Survey | Exception] = deque(maxlen=1)
        self._closed = threading.Event()

    def start(self) -> Survey:
        first = self._surveyor.survey()
        threading.Thread(target=self._run, name="survey", daemon=True).start()
        return first

    def take(self) -> Survey | None:
        """The newest that has not been taken yet."""
        latest = self._latest.pop() if self._latest else None
        if isinstance(latest, Exception):
            raise latest
        return latest

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        rest_s = _SHORTEST_REST_S
        try:
            while not self._closed.wait(rest_s):
                began_s = time.thread_time()
                survey = self._surveyor.survey(self._on_gpu)
                # A process in the middle of an exec can be missed once.
                self._latest.append(survey if survey.processes else self._surveyor.survey())
                rest_s = min(_LONGEST_REST_S, max(_SHORTEST_REST_S, (time.thread_time() - began_s) / _MOST_CORES))
        except Exception as error:
            self._latest.append(error)
