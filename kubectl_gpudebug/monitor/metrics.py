"""Every metric that the monitor exports. Names and labels are a contract: add, never rename.

A figure that is unknown is absent. Counters hold what was observed, and `estimated_` metrics add what was not.
"""

from dataclasses import dataclass
from typing import Literal

PREFIX = "gpu_debug_"
PORT = 9410
RECENT_S = 10  # what "recent" means in the gauges
# From 4 µs to 4 s, at edges that the probes' own buckets have too.
LATENCY_BUCKETS_S = tuple(2**power / 1e9 for power in range(12, 33, 2))


CONTAINER = ("namespace", "pod", "container")
GPU = (*CONTAINER, "uuid")

Type = Literal["counter", "gauge", "histogram"]


@dataclass(frozen=True, eq=False)
class Metric:
    name: str  # as it is scraped, with `_total`; a histogram adds `_bucket`, `_sum` and `_count`
    type: Type
    labels: tuple[str, ...]
    help: str


METRICS: list[Metric] = []


def _counter(name: str, labels: tuple[str, ...], help: str) -> Metric:
    return _declare("counter", name, labels, help)


def _gauge(name: str, labels: tuple[str, ...], help: str) -> Metric:
    return _declare("gauge", name, labels, help)


def _declare(type: Type, name: str, labels: tuple[str, ...], help: str) -> Metric:
    METRICS.append(Metric(PREFIX + name, type, labels, help))
    return METRICS[-1]


# What is traced
CONTAINER_INFO = _gauge("container_info", (*CONTAINER, "node", "pod_uid"), "1 for each container that is traced.")
AGE = _gauge("data_age_seconds", CONTAINER, "Time since the container's figures were last brought up to date.")
PROCESSES = _gauge("cuda_processes", CONTAINER, "Live processes that can use CUDA.")
PROCESS_INFO = _gauge("process_info", (*CONTAINER, "pid", "program"), "1 for a process that can use CUDA.")
PROCESS_GPU_MEMORY = _gauge("process_gpu_memory_bytes", (*GPU, "pid"), "GPU memory that a process holds.")

# Calls. `operation` is a records.trace.Operation, `direction` a records.totals.Direction, and `kind` an
# analysis.error_codes.ErrorClass: "benign" is an answer such as "not ready", which an alert should leave out.
CALLS = _counter("cuda_calls_total", (*CONTAINER, "operation", "api"), "CUDA calls observed, failed ones included.")
ERRORS = _counter("cuda_errors_total", (*CONTAINER, "api", "error", "kind"), "Failed CUDA calls observed.")
CALL_DURATION = _declare(
    "histogram", "cuda_call_duration_seconds", (*CONTAINER, "operation"), "Host time of timed calls, not GPU time."
)
COPIES = _counter("copies_total", (*CONTAINER, "direction"), "Memory copies observed.")
COPY_BYTES = _counter("copy_bytes_total", (*CONTAINER, "direction"), "Bytes of the observed copies that succeeded.")
ESTIMATED_CALLS = _counter("estimated_cuda_calls_total", (*CONTAINER, "operation"), "CUDA calls, unseen ones included.")
ESTIMATED_ERRORS = _counter("estimated_cuda_errors_total", CONTAINER, "Errors not benign, unseen ones included.")
ESTIMATED_COPY_BYTES = _counter(
    "estimated_copy_bytes_total", (*CONTAINER, "direction"), "Bytes copied, unseen ones included."
)

# Recent rates, for a reader that has a single scrape
LAUNCH_RATE = _gauge("estimated_launches_per_second", CONTAINER, "Recent rate of kernel and graph launches.")
COPY_RATE = _gauge("estimated_copy_bytes_per_second", (*CONTAINER, "direction"), "Recent rate of copying.")
ERROR_RATE = _gauge("estimated_cuda_errors_per_second", CONTAINER, "Recent rate of errors that are not benign.")

# Diagnosis. `state` is gpu_busy, host_stall or between_calls; `severity` is info, warning or critical;
# `category` is fault, slowdown, risk or security; `verdict` is healthy, problem or inconclusive.
TIME = _gauge("estimated_time_ratio", (*CONTAINER, "state"), "Where the least busy active GPU's time went lately.")
VERDICT = _gauge("verdict", (*CONTAINER, "verdict"), "1 for the present verdict, and 0 for the other two.")
FINDING = _gauge("finding_active", (*CONTAINER, "finding", "severity", "category"), "1 while a finding holds.")
FINDING_RANK = _gauge("finding_rank", (*CONTAINER, "finding"), "A finding's place by importance; 1 is the leading one.")

# GPUs. The readings are of the whole device, and are repeated for each container that uses it. `mig` is true or false.
GPU_INFO = _gauge("gpu_info", (*GPU, "model", "index", "driver_version", "mig"), "1 for each GPU of a container.")
GPU_SHARED = _gauge("gpu_shared", GPU, "1 if another tenant uses the device too, so that its readings include theirs.")
GPU_UTILIZATION = _gauge("gpu_utilization_ratio", GPU, "Recent share of the time in which a kernel was running.")
GPU_MEMORY_USED = _gauge("gpu_memory_used_bytes", GPU, "Memory in use on the device.")
GPU_MEMORY_LIMIT = _gauge("gpu_memory_limit_bytes", GPU, "Memory that the device has.")
GPU_POWER = _gauge("gpu_power_watts", GPU, "Power draw.")
GPU_POWER_LIMIT = _gauge("gpu_power_limit_watts", GPU, "Power limit.")
GPU_TEMPERATURE = _gauge("gpu_temperature_celsius", GPU, "Temperature.")
GPU_SM_CLOCK = _gauge("gpu_sm_clock_hertz", GPU, "Clock of the streaming multiprocessors.")
GPU_THROTTLED = _gauge("gpu_throttled", (*GPU, "reason"), "1 while NVML gives this reason for a lowered clock.")
GPU_PCIE = _gauge("gpu_pcie_bytes_per_second", (*GPU, "direction"), "PCIe traffic that the GPU transmits or receives.")
GPU_XIDS = _counter("gpu_xid_errors_total", (*GPU, "xid"), "Xid errors since the container was first traced.")

# The tracer
OVERHEAD = _gauge("tracer_overhead_ratio", CONTAINER, "Recent estimated share of the busiest thread's time in probes.")
COVERAGE = _gauge("tracer_coverage_ratio", CONTAINER, "Recent share of the time in which calls were counted.")
BLIND_SPOT = _gauge("tracer_blind_spot", (*CONTAINER, "kind"), "1 for each kind of thing that cannot be seen.")
MONITOR_INFO = _gauge("monitor_info", ("node", "version"), "1 for each monitor.")
MONITOR_CONTAINERS = _gauge("monitor_containers", (), "Containers that the monitor traces.")
MONITOR_CPU = _counter("monitor_cpu_seconds_total", (), "CPU time of the monitor's main process.")
MONITOR_MEMORY = _gauge("monitor_resident_memory_bytes", (), "Resident memory of the monitor's main process.")
MONITOR_DESCRIPTORS = _gauge("monitor_open_descriptors", (), "File descriptors that the monitor has open.")
MONITOR_OMITTED = _gauge("monitor_omitted_series", (), "Series left out of this scrape by the limit for a node.")
