"""Holds a process's overhead to a limit: first by not timing its launches, then by tracing it in windows.

Pure: the clock is passed in. Amounts of budget are given as the seconds that it takes to earn them.
"""

import math

_ADVANCE_S = 2.0  # repaid by the time it is earned, so that a short trace stays under the limit
_OVERDRAFT_S = 0.5  # until the first pause: it pays for noticing that the launches must go untimed
_MOST_SAVED_S = 10.0
_BURST_ADVANCE_S = 8.0  # a burst that is cut short tells nothing of its size, so its advance is larger
_NEEDED_BURST_ADVANCE_S = 16.0  # and larger still where nothing but a whole burst gives an estimate
_LONGEST_BURST_S = 2.5
_QUIET_S = 0.09  # of cheap calls or none, after which costly ones are a burst
_FIRST_LOOK_S = 0.24  # a load that begins sooner was under way, and is judged only then

_WINDOW_S = 0.4
_WINDOW_PENALTY = 0.25  # a job traced in windows loses about 15% more than the calls' cost; the rest is margin

_MOST_EXCESS_S, _MOST_EXCESS_IN_DEBT_S = 1.0, 0.1
_SAMPLE_EVERY_TICKS, _SAMPLE_IN_DEBT_EVERY_TICKS = 60, 240


class OverheadLimit:
    """A token bucket: the budget accrues with time, and each probed call of the busiest thread spends it."""

    def __init__(self, max_overhead_pct: float, now_s: float) -> None:
        self.share = max_overhead_pct / 100
        self.ends_at_s = math.inf  # by when the advance must be repaid
        self.needs_whole_burst = False
        self.tracing = True
        self.timing = True  # launches have their return probes: always, or else for a moment now and then
        self.burst_began = False  # since the last call
        self._began_s = self._at_s = now_s
        self._credit_s = self._resume_credit_s = self._window_cost_s = 0.0
        self._overdraft_s = _OVERDRAFT_S
        self._quiet_s, self._burst_ends_s = 0.0, -math.inf
        self._burst_cost_s = self._whole_burst_cost_s = 0.0
        self._burst_repaid_at_s = now_s + _BURST_ADVANCE_S
        self._excess_s = 0.0  # what timing every launch would have cost beyond the budget
        self._untimed_ticks: int | None = None

    def spend(self, cost_s: float, now_s: float, saved_s: float = 0.0, taken: float = 0.0, timed: bool = True) -> None:
        """Since the last call the probes took `cost_s`, untimed launches saved `saved_s`, and some were `timed`.

        `taken` is the share of the job's time that the agent itself takes.
        """
        elapsed_s, self._at_s = now_s - self._at_s, now_s
        self.burst_began = False
        if self.share >= 1 or elapsed_s <= 0:
            return
        earned_s = max(0.0, self.share - taken) * elapsed_s
        self._credit_s = min(self.share * _MOST_SAVED_S, self._credit_s + earned_s - cost_s)
        self._window_cost_s += cost_s
        if not self.tracing:
            self.tracing = self._credit_s >= self._resume_credit_s
            return
        costly = cost_s > earned_s
        in_burst = self._follow_bursts(cost_s if costly else 0.0, elapsed_s)
        self._choose_timing(cost_s + saved_s - earned_s, timed=timed and cost_s > 0, in_burst=in_burst)
        advance_s = self._burst_repaid_at_s - now_s if in_burst else self._began_s + _ADVANCE_S - now_s
        if in_burst and self.needs_whole_burst:
            advance_s = max(advance_s, self._began_s + _NEEDED_BURST_ADVANCE_S - now_s)
        debt_s = max(0.0, min(max(advance_s, self._overdraft_s), self.ends_at_s - now_s))
        if costly and self._credit_s < -self.share * debt_s:
            self._pause(cost_s / elapsed_s, in_burst=in_burst)

    def _follow_bursts(self, cost_s: float, elapsed_s: float) -> bool:
        """True during a burst."""
        if cost_s and self._quiet_s >= _QUIET_S and self._at_s - elapsed_s - self._began_s >= _FIRST_LOOK_S:
            if 0 < self._burst_cost_s <= self.share * (self._at_s + _LONGEST_BURST_S - self._burst_ends_s):
                self._burst_repaid_at_s = self._at_s + _BURST_ADVANCE_S  # the last one was paid for in time
            self.burst_began, self._burst_ends_s = True, self._at_s + _LONGEST_BURST_S
            self._whole_burst_cost_s = self._burst_cost_s or self._whole_burst_cost_s
            self._burst_cost_s = 0.0
        self._quiet_s = 0.0 if cost_s else self._quiet_s + elapsed_s
        if self._at_s < self._burst_ends_s:
            self._burst_cost_s += cost_s
        elif cost_s:
            self._burst_cost_s = 0.0
        return self._at_s < self._burst_ends_s

    def _choose_timing(self, excess_s: float, *, timed: bool, in_burst: bool) -> None:
        self._excess_s = min(self.share * _MOST_SAVED_S, max(0.0, self._excess_s + excess_s))
        in_debt = self._credit_s < 0 and not in_burst and self._at_s - self._began_s >= _FIRST_LOOK_S
        if not self._excess_s:
            self._untimed_ticks = None
        elif self._untimed_ticks is not None:
            self._untimed_ticks = 0 if self.timing and timed else self._untimed_ticks + 1
        elif self._excess_s > self.share * (_MOST_EXCESS_IN_DEBT_S if in_debt else _MOST_EXCESS_S):
            self._untimed_ticks = 0
        due_ticks = _SAMPLE_IN_DEBT_EVERY_TICKS if self._credit_s < 0 else _SAMPLE_EVERY_TICKS
        self.timing = self._untimed_ticks is None or self._untimed_ticks >= due_ticks

    def _pause(self, cost_share: float, *, in_burst: bool) -> None:
        most_s = self.share * _ADVANCE_S
        self._credit_s -= _WINDOW_PENALTY * min(most_s, self._window_cost_s)
        # Resume only with credit for a window that holds whole steps, or attaching would cost more than it shows.
        self._resume_credit_s = min(most_s, cost_share * _WINDOW_S)
        if in_burst:
            whole_s = min(self.share * _BURST_ADVANCE_S, self._whole_burst_cost_s * (1 + _WINDOW_PENALTY))
            self._resume_credit_s = max(self._resume_credit_s, whole_s)
        self._window_cost_s = self._burst_cost_s = self._overdraft_s = 0.0
        self._burst_ends_s = -math.inf
        self.tracing = False
