"""What lies round the GPU: the host's side, DCGM's counters, and the pod's past."""

from collections.abc import Iterator

from rich.text import Text

from kubectl_gpudebug.analysis.causes import dcgm_counters
from kubectl_gpudebug.analysis.model.host import HostSummary
from kubectl_gpudebug.records.counters import HardwareCounters
from kubectl_gpudebug.records.pod import PodHistory
from kubectl_gpudebug.text import units
from kubectl_gpudebug.views import wording
from kubectl_gpudebug.views.page import entry

_TOP_PROGRAMS = 3
_TOP_LINES = 3


def host_lines(host: HostSummary | None, width: int) -> Iterator[Text]:
    if host is None:
        return
    yield from entry("CPU", _cpu(host), width)
    waiting = f"on average {units.cores(host.run_queue_cores)} ready and waiting for a CPU"
    yield from entry("Threads", f"{units.count(host.thread_count)}; {waiting}", width)
    if host.busy_programs:
        programs = (f"{name} ({units.cores(cores)} cores)" for name, cores in host.busy_programs[:_TOP_PROGRAMS])
        yield from entry("Busy", ", ".join(programs), width)
    network = "the node's network" if host.host_network else "network"
    disk, received = map(units.throughput, (host.disk_read_bytes_per_s, host.network_received_bytes_per_s))
    yield from entry("Reads", f"disk {disk}, {network} {received}", width)
    shm = f"{units.size(host.shm_used_bytes)} of {units.size(host.shm_total_bytes)} used"
    yield from entry("/dev/shm", units.NA if host.shm_total_bytes is None else shm, width)


def _cpu(host: HostSummary) -> str:
    used = f"{units.cores(host.cpu_used_cores)} cores used"
    if host.cpu_limit_cores is None:
        return f"{used} of {units.count(host.cpus)}, with no limit seen"
    throttled = f"throttled in {units.percent(host.throttled_pct)} of periods"
    if host.throttled_pct and host.throttled_before_pct is not None:
        throttled += f" ({units.percent(host.throttled_before_pct)} before the trace)"
    return f"{used} of a limit of {host.cpu_limit_cores:g}, {throttled}"


def counter_lines(dcgm: HardwareCounters | None, width: int) -> Iterator[Text]:
    for gpu in dcgm.gpus if dcgm else ():
        label = "GPU" if gpu.index is None else f"GPU {gpu.index}"
        readings = (
            ", ".join([*dcgm_counters.activity(gpu), *dcgm_counters.link(gpu)]) or "no profiling counters are exported"
        )
        yield from entry(label, readings + (" (shared with other pods)" if gpu.shared else ""), width)
        if faults := dcgm_counters.faults(gpu):
            yield from entry("", ", ".join(faults), width, "yellow")


def history_lines(history: PodHistory | None, width: int) -> Iterator[Text]:
    if history is None:
        return
    state = [history.reason or history.phase or units.NA]
    if history.running_s is not None:
        state.append(f"up for {units.period(history.running_s)}")
    if history.restart_count is not None:
        state.append(units.counted(history.restart_count, "restart"))
    yield from entry("Pod", ", ".join(state) + (f": {history.message}" if history.message else ""), width)
    if last := history.termination:
        code = units.NA if last.exit_code is None else last.exit_code
        yield from entry("Ended", f"{last.reason or 'terminated'}, exit code {code}{_when(last.age_s)}", width)
    events = [f"{each.reason}: {each.message}{_when(each.age_s, each.count)}" for each in history.events]
    errors = [
        f"{'Before the restart: ' if each.previous else ''}{each.text}{_when(each.age_s, each.count)}"
        for each in history.log_errors
    ]
    for label, texts in (("Events", events), ("Log", errors)):
        for index, text in enumerate(texts[:_TOP_LINES]):
            yield from entry("" if index else label, text, width)
        if len(texts) > _TOP_LINES:
            yield from entry("", wording.left_out(len(texts) - _TOP_LINES), width, "dim")


def _when(age_s: float | None, count: int = 1) -> str:
    notes = [f"{count:,} times"] if count > 1 else []
    if age_s is not None:
        notes.append(f"{units.period(age_s)} ago")
    return f" ({', '.join(notes)})" if notes else ""
