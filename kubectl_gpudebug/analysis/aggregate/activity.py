"""Whether a process is still making calls."""

from collections.abc import Sequence

from kubectl_gpudebug.analysis.model.host import Activity
from kubectl_gpudebug.records.apis import Api, api_at
from kubectl_gpudebug.records.totals import ProcessTotals


def activity_after(before: Activity, totals: ProcessTotals, apis: Sequence[Api]) -> Activity:
    waits = [(thread.waiting_ns, thread.waiting_in) for thread in totals.threads if thread.waiting_in is not None]
    waiting_ns, api = max(waits, default=(0, None))
    resumed = before.called and totals.calls
    return Activity(
        quiet_s=0.0 if totals.calls else before.quiet_s + max(0, totals.traced_ns) / 1e9,
        waiting_in=None if api is None else api_at(apis, api).name,
        waiting_s=None if api is None else waiting_ns / 1e9,
        longest_pause_s=max(before.longest_pause_s, before.quiet_s if resumed else 0.0),
        called=before.called or bool(totals.calls),
    )
