"""Samples in Prometheus's text format."""

from collections.abc import Iterable
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from kubectl_gpudebug.monitor.exporter.samples import Sample
from kubectl_gpudebug.monitor.metrics import LATENCY_BUCKETS_S, METRICS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_EDGES = (*map(repr, LATENCY_BUCKETS_S), "+Inf")


def render(samples: Iterable[Sample]) -> bytes:
    return generate_latest(_Families(samples))


class _Families(Collector):
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._samples = samples

    def collect(self) -> list[Family]:
        families = {each: Family(each.name.removesuffix("_total"), each.help, each.type) for each in METRICS}
        for sample in self._samples:
            family, name = families[sample.metric], sample.metric.name
            labels = sample.named_labels()
            if not sample.buckets:
                family.add_sample(name, labels, sample.value)
                continue
            for edge, count in zip(_EDGES, accumulate(sample.buckets), strict=True):
                family.add_sample(f"{name}_bucket", labels | {"le": edge}, count)
            family.add_sample(f"{name}_sum", labels, sample.value)
            family.add_sample(f"{name}_count", labels, sum(sample.buckets))
        return [family for family in families.values() if family.samples]
