"""An installed monitor, as tests use it."""

import contextlib

from prometheus_client.parser import text_string_to_metric_families

from kubectl_gpudebug.monitor.manifest.settings import SELECTOR
from kubectl_gpudebug.monitor.metrics import PORT
from tests.bed.host import wait_for
from tests.bed.pods import Pod

# The bed's node has no label of a GPU node, and other tests add nodes that no kubelet runs.
ON_THE_NODE = ("--node-selector", "kubernetes.io/hostname=node1")


class Monitor(Pod):
    """The monitor's pod. Its container is named "monitor"."""

    @property
    def address(self):
        """Where it can be scraped from inside the cluster's network namespace."""
        return f"{self.get()['status']['podIP']}:{PORT}"

    def scrape(self):
        path = f"/api/v1/namespaces/{self.namespace.name}/pods/{self.name}:{PORT}/proxy/metrics"
        return self.namespace.cluster.kubectl("get", "--raw", path).stdout

    def samples(self, name, **labels):
        """The samples with this name and these labels; each has `labels` and `value`."""
        return [
            sample
            for family in text_string_to_metric_families(self.scrape())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def wait_for_samples(self, name, **labels):
        return wait_for(lambda: self.samples(name, **labels), f"{name} with {labels}", interval_s=0.5)


@contextlib.contextmanager
def installed_monitor(namespace, *flags):
    """A ready monitor that lives in `namespace` and traces its pods alone. `flags` go to `monitor install`."""
    try:
        namespace.plugin("monitor", "install", *ON_THE_NODE, "--only-namespace", namespace.name, *flags, check=True)
        (pod,) = namespace.get("pods", "--selector", SELECTOR)["items"]
        yield Monitor(namespace, pod["metadata"]["name"])
    finally:
        namespace.kubectl("delete", "daemonsets", "--selector", SELECTOR, "--wait=false")
