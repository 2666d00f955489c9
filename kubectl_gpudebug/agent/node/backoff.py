"""When to try again what has failed. Pure: the clock is passed in."""

_FIRST_REST_S, _LONGEST_REST_S = 1.0, 300.0


class Backoff:
    def __init__(self) -> None:
        self._rest_s = _FIRST_REST_S
        self._began_s = self._due_s = 0.0

    def begin(self, now_s: float) -> bool:
        """False while it is too early."""
        if now_s < self._due_s:
            return False
        self._began_s = now_s
        return True

    def fail(self, now_s: float) -> float:
        """The delay until the next try. It doubles, unless the last try went well for long."""
        rest_s = _FIRST_REST_S if now_s - self._began_s > _LONGEST_REST_S else self._rest_s
        self._due_s, self._rest_s = now_s + rest_s, min(2 * rest_s, _LONGEST_REST_S)
        return rest_s
