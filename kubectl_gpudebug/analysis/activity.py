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

    def after(self, totals: ProcessTotals, apis: Sequence[Api]) -> "Activity":
        quiet_s = 0.0 if totals.calls else self.quiet_s + max(0, totals.traced_ns) / 1e9
        waits = [(thread.waiting_ns, thread.waiting_in) for thread in totals.threads if thread.waiting_in is not None]
        if not waits:
            return Activity(quiet_s=quiet_s)
        waiting_ns, api = max(waits)
        return Activity(quiet_s=quiet_s, waiting_in=api_at(apis, api).name, waiting_s=waiting_ns / 1e9)
