"""What lies round the GPU: the host's side, and the pod's past."""

from collections.abc import Iterator

from rich.text import Text

from kubectl_gpudebug.analysis import units
from kubectl_gpudebug.analysis.host import HostSummary
from kubectl_gpudebug.records.pod import PodHistory
from kubectl_gpudebug.views.page import entry

_TOP_PROGRAMS = 3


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


def history_lines(history: PodHistory | None, width: int) -> Iterator[Text]:
    if history is None:
        return
    restarts = "restarts n/a" if history.restart_count is None else units.counted(history.restart_count, "restart")
    yield from entry("Pod", f"{history.phase or units.NA}, {restarts}", width)
