"""What the dashboard shows: rows of panels, each with its query."""

from dataclasses import dataclass
from typing import Literal

from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.dashboard.dcgm import by_device
from kubectl_gpudebug.monitor.metrics import Metric

_POD = "{{namespace}}/{{pod}}"
_SOURCED = _POD + " ({{source}})"
_SCALED = "An estimate: what was counted, plus what the untraced time is thought to have held."
_SAMPLED = "Of the calls that were traced, which are a sample when coverage is below 100%."
_DEVICE = "From dcgm-exporter, or else the monitor's NVML. On a shared GPU it includes the other tenants' load."


@dataclass(frozen=True)
class Panel:
    title: str
    description: str
    unit: str  # Grafana's name for it
    query: str
    legend: str = _POD
    form: Literal["timeseries", "stat", "table"] = "timeseries"
    highest: float | None = None


def _chosen(metric: Metric, matchers: str = "", suffix: str = "") -> str:
    return f'{metric.name}{suffix}{{namespace=~"$namespace", pod=~"$pod"{matchers and ", "}{matchers}}}'


def _rate(metric: Metric, matchers: str = "", by: str = "", suffix: str = "") -> str:
    return f"sum by (namespace, pod{by and ', '}{by}) (rate({_chosen(metric, matchers, suffix)}[$__rate_interval]))"


def _by_pod(aggregate: str, series: str) -> str:
    return f"{aggregate} by (namespace, pod) ({series})"


def _duration(quantile: float, operation: str) -> str:
    buckets = _rate(metrics.CALL_DURATION, f'operation=~"{operation}"', by="le", suffix="_bucket")
    return f"histogram_quantile({quantile}, {buckets})"


def _device(aggregate: str, dcgm: str, nvml: Metric) -> str:
    own = f"max by (namespace, pod, uuid) ({_chosen(nvml)})"  # two containers of a pod may share a GPU
    return " or on (namespace, pod) ".join(
        f'label_replace({_by_pod(aggregate, series)}, "source", "{source}", "", "")'
        for source, series in (("DCGM", dcgm), ("NVML", own))
    )


def _by_node(series: str) -> str:
    nodes = f"max by (job, instance, node) ({metrics.MONITOR_INFO.name})"
    return f"max by (node) ({series} * on (job, instance) group_left (node) {nodes})"


def _count(title: str, description: str, series: str) -> Panel:
    """0 only while something is traced: with no monitor, the number is unknown."""
    query = f"count({_by_pod('max', series)}) or 0 * count({_chosen(metrics.CONTAINER_INFO)})"
    return Panel(title, description, "none", query, title, "stat")


_LAUNCHES = "launch|graph"
# A MIG slice has no GPU_UTIL, and its rows each repeat the power of the whole GPU.
_UTILIZATION = f"{by_device('DEV_GPU_UTIL')} / 100 or {by_device('PROF_GR_ENGINE_ACTIVE')}"
_POWER = f"max by (namespace, pod, gpu) ({by_device('DEV_POWER_USAGE')})"

# A row's panels come in lines, which share the width equally.
ROWS: dict[str, list[list[Panel]]] = {
    "Findings": [
        [
            _count("Pods traced", "Pods with a GPU that the monitor traces.", _chosen(metrics.CONTAINER_INFO)),
            _count(
                "Pods with a problem",
                "Pods with a warning or a critical finding.",
                _chosen(metrics.FINDING, 'severity!="info"'),
            ),
            _count(
                "Pods with a security finding",
                "Look into these with --via node, which the suspect cannot see.",
                _chosen(metrics.FINDING, 'severity!="info", category="security"'),
            ),
        ],
        [
            Panel(
                "Active findings",
                "For the evidence and the fix, run: kubectl gpu-debug explain POD -n NAMESPACE",
                "none",
                f"max by (namespace, pod, container, finding, severity, category) ({_chosen(metrics.FINDING)})",
                form="table",
            )
        ],
    ],
    "CUDA calls beside the hardware": [
        [
            Panel(
                "CUDA errors", f"Without answers such as NOT_READY. {_SCALED}", "ops", _rate(metrics.ESTIMATED_ERRORS)
            ),
            Panel("Launch latency, p99", f"Host time, not GPU time. {_SAMPLED}", "s", _duration(0.99, _LAUNCHES)),
            Panel(
                "Transfer rate",
                _SCALED,
                "Bps",
                _rate(metrics.ESTIMATED_COPY_BYTES, by="direction"),
                _POD + " {{direction}}",
            ),
        ],
        [
            Panel(
                "GPU utilisation",
                f"The mean of the pod's GPUs. {_DEVICE}",
                "percentunit",
                _device("avg", _UTILIZATION, metrics.GPU_UTILIZATION),
                _SOURCED,
                highest=1,
            ),
            Panel(
                "Power",
                f"The pod's GPUs together. {_DEVICE}",
                "watt",
                _device("sum", _POWER, metrics.GPU_POWER),
                _SOURCED,
            ),
            Panel(
                "Temperature",
                f"The pod's hottest GPU. {_DEVICE}",
                "celsius",
                _device("max", by_device("DEV_GPU_TEMP"), metrics.GPU_TEMPERATURE),
                _SOURCED,
            ),
        ],
    ],
    "Detail": [
        [
            Panel(
                "CUDA errors by name",
                _SAMPLED,
                "ops",
                _rate(metrics.ERRORS, 'kind!="benign"', by="error"),
                _POD + " {{error}}",
            ),
            Panel("Launch latency, median", f"Host time, not GPU time. {_SAMPLED}", "s", _duration(0.5, _LAUNCHES)),
            Panel("Launches", _SCALED, "ops", _rate(metrics.ESTIMATED_CALLS, f'operation=~"{_LAUNCHES}"')),
        ],
        [
            Panel(
                "GPU waiting for the host",
                "An estimate, for the pod's least busy active GPU.",
                "percentunit",
                _by_pod("max", _chosen(metrics.TIME, 'state="host_stall"')),
                highest=1,
            ),
            Panel("Synchronisation wait, p99", _SAMPLED, "s", _duration(0.99, "sync")),
            Panel(
                "GPU memory in use",
                f"The pod's GPUs together. {_DEVICE}",
                "bytes",
                _device("sum", f"{by_device('DEV_FB_USED')} * {1 << 20}", metrics.GPU_MEMORY_USED),
                _SOURCED,
            ),
        ],
    ],
    "The tracer's cost": [
        [
            Panel(
                "Overhead",
                "The estimated share of the busiest thread's time that goes to probes.",
                "percentunit",
                _by_pod("max", _chosen(metrics.OVERHEAD)),
            ),
            Panel(
                "Coverage",
                "The share of the time in which calls were counted. The monitor lowers it to hold its overhead.",
                "percentunit",
                _by_pod("min", _chosen(metrics.COVERAGE)),
                highest=1,
            ),
            Panel(
                "Monitor CPU",
                "In cores, for the main process.",
                "none",
                _by_node(f"rate({metrics.MONITOR_CPU.name}[$__rate_interval])"),
                "{{node}}",
            ),
            Panel("Monitor memory", "Of the main process.", "bytes", _by_node(metrics.MONITOR_MEMORY.name), "{{node}}"),
        ]
    ],
}
