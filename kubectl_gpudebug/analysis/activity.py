"""Whether a process is still making calls."""

from collections.abc import Sequence

import msgspec

from kubectl_gpudebug.analysis.tally import api_at
from kubectl_gpudebug.records.totals import ProcessTotals
from kubectl_gpudebug.records.trace import Api


class Activity(msgspec.Struct, frozen=True, kw_only=True):
    """How the trace ended for a process."""

    quiet_s: float = 0.0  # traced time since a call last returned; time that was not traced does not count
    waiting_in: str | None = None  # the call that has been in flight for longest
    waiting_s: float | None = None
    longest_pause_s: float = 0.0  # the longest quiet time between two calls
    called: bool = False

    def after(self, totals: ProcessTotals, apis: Sequence[Api]) -> "Activity":
        waits = [(thread.waiting_ns, thread.waiting_in) for thread in totals.threads if thread.waiting_in is not None]
        waiting_ns, api = max(waits, default=(0, None))
        resumed = self.called and totals.calls
        return Activity(
            quiet_s=0.0 if totals.calls else self.quiet_s + max(0, totals.traced_ns) / 1e9,
            waiting_in=None if api is None else api_at(apis, api).name,
            waiting_s=None if api is None else waiting_ns / 1e9,
            longest_pause_s=max(self.longest_pause_s, self.quiet_s if resumed else 0.0),
            called=self.called or bool(totals.calls),
        )
