"""Notices that the client stood still, after Ctrl-Z or a laptop's sleep, for so long that the agent has left."""

from kubectl_gpudebug.session.channel import HEARTBEAT_INTERVAL_S

SUSPENDED = "this command was suspended"


class Suspension:
    """It is given the wall clock, since the monotonic one stops while a machine sleeps."""

    def __init__(self, silence_limit_s: float, now_s: float) -> None:
        self._limit_s = silence_limit_s
        self._awake_s = now_s
        self._last = 0.0, 0.0  # its length, and when it ended

    def tick(self, now_s: float) -> None:
        """Call it often, in any thread."""
        # The last heartbeat may have gone out a whole interval before.
        if (gap_s := now_s - self._awake_s) > max(self._limit_s - HEARTBEAT_INTERVAL_S, self._limit_s / 2):
            self._last = gap_s, now_s
        self._awake_s = now_s

    def describe(self, now_s: float) -> str | None:
        """None if the session outlived it, as it does when the clock was only set."""
        self.tick(now_s)
        length_s, ended_s = self._last
        if not length_s or now_s - ended_s > 2 * self._limit_s:
            return None
        return f"{SUSPENDED} for {length_s:.0f} s, and the agent waits only {self._limit_s:.0f} s for it"
