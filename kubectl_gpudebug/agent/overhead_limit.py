"""Holds a process's overhead to a limit by tracing it in windows. Pure: the clock is passed in."""

_MAX_CREDIT_S = 2.0  # how much unused budget a burst may spend
_WINDOW_S = 0.4
_WINDOW_PENALTY = 0.25  # a job traced in windows loses about 15% more than the calls' cost; the rest is margin


class OverheadLimit:
    """A token bucket: the budget accrues with time, and each probed call of the busiest thread spends it."""

    def __init__(self, max_overhead_pct: float, now_s: float) -> None:
        self._share = max_overhead_pct / 100
        # The initial credit is repaid, so that a short trace stays under the limit.
        self._credit_s = self._max_credit_s = self._share * _MAX_CREDIT_S
        self._repaid_at_s = now_s + _MAX_CREDIT_S
        self._at_s = now_s
        self._resume_credit_s = self._window_cost_s = 0.0
        self.tracing = True

    def spend(self, cost_s: float, now_s: float) -> None:
        """`cost_s` is what the probes took since the last call."""
        elapsed_s, self._at_s = now_s - self._at_s, now_s
        if self._share >= 1 or elapsed_s <= 0:
            return
        earned_s = self._share * max(0, min(elapsed_s, now_s - self._repaid_at_s))
        self._credit_s = min(self._max_credit_s, self._credit_s + earned_s - cost_s)
        self._window_cost_s += cost_s
        if self.tracing and self._credit_s < 0:
            self._credit_s -= _WINDOW_PENALTY * min(self._max_credit_s, self._window_cost_s)
            self._window_cost_s = 0.0
            # Resume only with credit for a window that holds whole steps, or attaching would cost more than it shows.
            self._resume_credit_s = min(self._max_credit_s, cost_s / elapsed_s * _WINDOW_S)
            self.tracing = False
        elif not self.tracing and self._credit_s >= self._resume_credit_s:
            self.tracing = True
