"""Prometheus alert rules. Each description ends in the command to run."""

from collections.abc import Mapping

from kubectl_gpudebug.analysis.catalog.xids import HARDWARE_XIDS
from kubectl_gpudebug.analysis.rules.security import suspected_mining
from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.manifest.objects import API_VERSIONS
from kubectl_gpudebug.monitor.manifest.settings import NAME, Manifest

_POD = "{{ $labels.namespace }}/{{ $labels.pod }}"
_FINDING = "{{ $labels.finding }}"
_EXPLAIN = "kubectl gpu-debug explain {{ $labels.pod }} -n {{ $labels.namespace }} -c {{ $labels.container }}"
_HELD = "5m"  # an event, or the end of a job, must outlast a scrape and reach a person
_BRIDGED = "1m"  # a finding that flickers must not restart its alert's clock


def rule_file(monitor_namespace: str) -> Manifest:
    return {
        "groups": [
            {"name": "gpu-debug-security", "rules": _security_rules(monitor_namespace)},
            {"name": "gpu-debug-workloads", "rules": _workload_rules()},
            {"name": "gpu-debug-monitor", "rules": _monitor_rules(monitor_namespace)},
        ]
    }


def prometheus_rule(monitor_namespace: str, labels: Mapping[str, str]) -> Manifest:
    return {
        "apiVersion": API_VERSIONS["PodMonitor"],
        "kind": "PrometheusRule",
        "metadata": {"name": NAME, "namespace": monitor_namespace, "labels": dict(labels)},
        "spec": rule_file(monitor_namespace),
    }


def _security_rules(monitor_namespace: str) -> list[Manifest]:
    unseen = (
        f"Trace it from its node, where it cannot see you: {_EXPLAIN} --via node --agent-namespace {monitor_namespace}"
    )
    return [
        _rule(
            "GpuSuspectedMining",
            _finding(f'finding="{suspected_mining.RULE.id}"', _HELD),
            f"{_POD} may be mining cryptocurrency",
            f"Its kernels, its connections or its pattern of calls resemble a miner's. {unseen}",
        ),
        _rule(
            "GpuSecurityFinding",
            _finding(f'category="security", finding!="{suspected_mining.RULE.id}"', _HELD),
            f"{_POD} has the security finding {_FINDING}",
            f"It uses its GPU in a way that may be an attack. {unseen}",
        ),
    ]


def _workload_rules() -> list[Manifest]:
    xids = f'{metrics.GPU_XIDS.name}{{xid=~"{"|".join(map(str, HARDWARE_XIDS))}"}}'
    return [
        _rule(
            "GpuCudaErrors",
            _finding('finding="cuda-errors"', _HELD),
            f"CUDA calls fail in {_POD}",
            f"See which, and what to do: {_EXPLAIN}",
        ),
        _rule(
            "GpuHardwareFault",
            # increase() misses a counter that is first scraped at 1.
            f"max by (namespace, pod, container, uuid, xid) "
            f"(increase({xids}[15m]) > 0 or {xids} > 0 unless {xids} offset 15m)",
            f"A GPU of {_POD} reported Xid {{{{ $labels.xid }}}}",
            f"{{{{ $labels.uuid }}}} has a hardware fault, so its node may need draining. For the job: {_EXPLAIN}",
            severity="critical",
        ),
        _rule(
            "GpuJobStuck",
            _finding('category="fault", finding!="cuda-errors"', _BRIDGED, severity=False),
            f"{_POD} has stopped making progress ({_FINDING})",
            f"See where it waits: {_EXPLAIN}",
            severity="critical",
            pending="5m",
        ),
        _rule(
            "GpuJobAtRisk",
            _finding('category="risk"', _BRIDGED),
            f"{_POD} may fail soon ({_FINDING})",
            f"See the evidence and the fix: {_EXPLAIN}",
            pending="3m",
        ),
        _rule(
            "GpuJobSlow",
            _finding('category="slowdown", finding!="idle"', _BRIDGED, severity=False),
            f"{_POD} gets less from its GPU than it could ({_FINDING})",
            f"See the evidence and the fix: {_EXPLAIN}",
            severity="warning",
            pending="15m",
        ),
        _rule(
            "GpuIdle",
            _finding('finding="idle"', _BRIDGED, severity=False),
            f"{_POD} has held an idle GPU for an hour",
            f"See what it does instead: {_EXPLAIN}",
            severity="info",
            pending="1h",
        ),
    ]


def _monitor_rules(monitor_namespace: str) -> list[Manifest]:
    status = f"kubectl gpu-debug monitor status -n {monitor_namespace}"
    info = metrics.MONITOR_INFO.name
    return [
        _rule(
            "GpuMonitorDown",
            f"max by (job, instance, node) (max_over_time({info}[6h])) and on (job, instance) up == 0",
            "The monitor on {{ $labels.node }} cannot be scraped",
            f"No alert can fire for that node's GPU pods. See why: {status}",
            severity="warning",
            pending="5m",
        ),
        _rule(
            "GpuMonitorStale",
            f"max by (namespace, pod, container) ({metrics.AGE.name}) > 60",
            f"The monitor's figures for {_POD} have stopped",
            f"No finding can be raised for it. Trace it yourself: {_EXPLAIN}",
            severity="warning",
            pending="5m",
        ),
        _rule(
            "GpuMonitorLabelsOverwritten",
            f'count by (job) ({metrics.CONTAINER_INFO.name}{{exported_pod!=""}})',
            "The scrape job {{ $labels.job }} overwrites the names of GPU pods",
            "Alerts and the dashboard name the monitor instead of the workload. Set honor_labels on the job, "
            "or use the PodMonitor that this prints: kubectl gpu-debug monitor manifest --pod-monitor",
            severity="warning",
            pending="5m",
        ),
    ]


def _finding(matchers: str, over: str, *, severity: bool = True) -> str:
    """Warnings and critical findings. With `severity`, the alert takes the finding's."""
    labels = "namespace, pod, container, finding" + (", severity" if severity else "")
    return f'max by ({labels}) (max_over_time({metrics.FINDING.name}{{{matchers}, severity!="info"}}[{over}]))'


def _rule(name: str, query: str, summary: str, description: str, *, severity: str = "", pending: str = "") -> Manifest:
    return {
        "alert": name,
        "expr": query,
        **({"for": pending} if pending else {}),
        **({"labels": {"severity": severity}} if severity else {}),
        "annotations": {"summary": summary, "description": description},
    }
