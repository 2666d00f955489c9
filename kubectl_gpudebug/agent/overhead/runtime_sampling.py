"""When to watch the runtime layer beside the driver's. Pure: the clock is passed in.

Both layers together double the cost, so the runtime is watched in short windows: to pair its kernels with the driver's
handles, and to check that its calls do reach the driver.
"""

_SHORTEST_S, _LONGEST_S = 1.0, 3.0
_FIRST_REST_S, _LONGEST_REST_S = 1.0, 30.0
_SILENCE_S = 2.0  # with no driver call for this long, the runtime may be bypassing the driver


class RuntimeSampling:
    def __init__(self) -> None:
        self.watching = True
        self._since_s: float | None = None  # from the first call: watching an idle process is free
        self._learned_s = self._called_s = 0.0
        self._rest_s = _FIRST_REST_S

    def learned(self, now_s: float) -> None:
        self._learned_s = now_s

    def advance(self, now_s: float, *, calls_seen: bool, names_wanted: bool) -> None:
        if calls_seen:
            self._called_s = now_s
        if not names_wanted:
            self._rest_s = _FIRST_REST_S
        if self._since_s is None:
            self._since_s = now_s if calls_seen else None
            return
        elapsed_s = now_s - self._since_s
        if self.watching:
            learning = names_wanted and now_s - self._learned_s < _SHORTEST_S
            if elapsed_s >= (_LONGEST_S if learning else _SHORTEST_S):
                self.watching, self._since_s = False, now_s
        elif elapsed_s >= (self._rest_s if names_wanted else _LONGEST_REST_S) or now_s - self._called_s >= _SILENCE_S:
            self._rest_s = min(_LONGEST_REST_S, 2 * self._rest_s)
            self.watching, self._since_s = True, None
