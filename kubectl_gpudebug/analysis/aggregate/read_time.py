"""Whether a GPU's utilisation, read for only a part of a process's time, may be set beside all of its calls."""

from collections import Counter

from kubectl_gpudebug.records.totals import ProcessTotals

LEAST_READ_SHARE = 0.5
_MOST_RATE_CHANGE = 0.05
_MAX_SETS = 16


class ReadTime:
    def __init__(self) -> None:
        self._by_gpus_read: dict[frozenset[str], Counter[str]] = {}

    def add(self, totals: ProcessTotals, read: frozenset[str]) -> None:
        if read not in self._by_gpus_read and len(self._by_gpus_read) >= _MAX_SETS:
            read = frozenset()
        sums = self._by_gpus_read.setdefault(read, Counter())
        sums["present_ns"] += totals.present_ns
        sums["traced_ns"] += max(0, totals.traced_ns)
        sums["calls"] += sum(max(0, call.count) for call in totals.calls)

    def is_typical(self, uuid: str) -> bool:
        """The GPU was read for most of the time, and the calls of that time come at the rate of them all."""
        whole: Counter[str] = sum(self._by_gpus_read.values(), Counter())
        read: Counter[str] = sum((sums for gpus, sums in self._by_gpus_read.items() if uuid in gpus), Counter())
        if not read["traced_ns"] or read["present_ns"] < LEAST_READ_SHARE * whole["present_ns"]:
            return False
        expected = read["calls"] * whole["traced_ns"] / read["traced_ns"]
        return abs(expected - whole["calls"]) <= _MOST_RATE_CHANGE * whole["calls"]
