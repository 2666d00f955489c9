"""Samples as OpenTelemetry's data points. Each push is made afresh, so the SDK keeps nothing of a pod that has gone."""

import time
from collections import defaultdict
from collections.abc import Iterable

from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from kubectl_gpudebug import __version__
from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.exporter.node import Exporter, Reader
from kubectl_gpudebug.monitor.exporter.samples import Sample

_CUMULATIVE = export.AggregationTemporality.CUMULATIVE
_CONVENTIONAL = {
    metrics.GPU_UTILIZATION: ("hw.gpu.utilization", "1"),
    metrics.GPU_MEMORY_USED: ("hw.gpu.memory.usage", "By"),
    metrics.GPU_MEMORY_LIMIT: ("hw.gpu.memory.limit", "By"),
}
_UP_DOWN_COUNTERS = (metrics.GPU_MEMORY_USED, metrics.GPU_MEMORY_LIMIT)
_UNITS = {
    "_bytes_per_second": "By/s",
    "_per_second": "{call}/s",
    "_bytes": "By",
    "_seconds": "s",
    "_ratio": "1",
    "_watts": "W",
    "_celsius": "Cel",
    "_hertz": "Hz",
}
_ATTRIBUTES = {
    "namespace": "k8s.namespace.name",
    "pod": "k8s.pod.name",
    "pod_uid": "k8s.pod.uid",
    "container": "k8s.container.name",
    "node": "k8s.node.name",
    "uuid": "hw.id",
    "model": "hw.model",
    "driver_version": "hw.driver_version",
}

_Series = tuple[metrics.Metric, tuple[str, ...]]


def resource(node: str | None) -> Resource:
    """What OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES say comes first."""
    ours = {"service.name": "gpu-debug-monitor", "service.version": __version__}
    if node:
        ours |= {"service.instance.id": node, "k8s.node.name": node}
    return Resource.create(ours).merge(OTELResourceDetector().detect())


def name_and_unit(metric: metrics.Metric) -> tuple[str, str]:
    if metric in _CONVENTIONAL:
        return _CONVENTIONAL[metric]
    name = metric.name.removesuffix("_total").replace(metrics.PREFIX, "gpu_debug.", 1)
    suffix = next((suffix for suffix in _UNITS if name.endswith(suffix)), "")
    return name.removesuffix(suffix) + ("_rate" if suffix.endswith("_per_second") else ""), _UNITS.get(suffix, "")


class Producer(export.MetricProducer):
    def __init__(self, exporter: Exporter) -> None:
        self._exporter = exporter
        self._reader = Reader()
        self._pushed_ns = time.time_ns()
        self._before: dict[_Series, tuple[int, float]] = {}  # the start and the last value of what only grows

    def produce(self, timeout_millis: float = 10_000) -> Iterable[export.ScopeMetrics]:
        samples, now_ns = self._exporter.samples(self._reader), time.time_ns()
        rows: defaultdict[metrics.Metric, list[tuple[Sample, int]]] = defaultdict(list)
        kept = {}
        for sample in samples:
            series = sample.metric, sample.labels
            start_ns, last = self._before.get(series, (self._pushed_ns, 0))
            if sample.metric.type != "gauge" and sample.value < last:  # its container has restarted
                start_ns = self._pushed_ns
            kept[series] = start_ns, sample.value
            rows[sample.metric].append((sample, start_ns))
        self._before, self._pushed_ns = kept, now_ns
        converted = [_convert(metric, its_rows, now_ns) for metric, its_rows in rows.items()]
        return [export.ScopeMetrics(InstrumentationScope("kubectl-gpu-debug", __version__), converted, "")]


def _convert(metric: metrics.Metric, rows: list[tuple[Sample, int]], now_ns: int) -> export.Metric:
    data: export.Histogram | export.Sum | export.Gauge
    if metric.type == "histogram":
        data = export.Histogram([_histogram_point(*row, now_ns) for row in rows], _CUMULATIVE)
    else:
        points = [export.NumberDataPoint(_attributes(s), start_ns, now_ns, float(s.value)) for s, start_ns in rows]
        is_sum = metric.type == "counter" or metric in _UP_DOWN_COUNTERS
        data = export.Sum(points, _CUMULATIVE, metric.type == "counter") if is_sum else export.Gauge(points)
    name, unit = name_and_unit(metric)
    return export.Metric(name, metric.help, unit, data)


def _histogram_point(sample: Sample, start_ns: int, now_ns: int) -> export.HistogramDataPoint:
    counts, bounds = sample.buckets, metrics.LATENCY_BUCKETS_S
    return export.HistogramDataPoint(
        _attributes(sample), start_ns, now_ns, sum(counts), sample.value, counts, bounds, min=None, max=None
    )


def _attributes(sample: Sample) -> dict[str, str]:
    return {_ATTRIBUTES.get(name, name): text for name, text in sample.named_labels().items()}
