"""The sets of flags that the verbs of `monitor` share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import typer

from kubectl_gpudebug.commands import options
from kubectl_gpudebug.commands.monitor import flags
from kubectl_gpudebug.commands.option_groups import Access
from kubectl_gpudebug.monitor.manifest.settings import (
    DEFAULT_MEMORY_LIMIT_MIB,
    DEFAULT_NAMESPACE,
    DEFAULT_OVERHEAD_PCT,
    Settings,
)

if TYPE_CHECKING:
    from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags

_MEMORY_LIMIT: Any = f"{DEFAULT_MEMORY_LIMIT_MIB}Mi"  # typer parses it as it parses what is typed


@dataclass(frozen=True)
class OwnNamespace(Access):
    namespace: flags.Namespace = None


@dataclass(frozen=True)
class AnyNamespace(Access):
    namespace: flags.AnyNamespace = None


@dataclass(frozen=True)
class Choices:
    node_selector: flags.NodeSelector = None
    only_namespaces: flags.OnlyNamespaces = None
    skip_namespaces: flags.SkipNamespaces = None
    max_overhead_pct: options.MaxOverhead = DEFAULT_OVERHEAD_PCT
    memory_limit_mib: flags.MemoryLimit = _MEMORY_LIMIT
    priority_class: flags.PriorityClass = None
    pull_secrets: flags.PullSecrets = None
    pod_monitor: flags.PodMonitor = False
    pod_monitor_labels: flags.PodMonitorLabels = None
    scrape_annotations: flags.ScrapeAnnotations = None
    otlp_endpoint: flags.OtlpEndpoint = None
    otel: flags.Otel = None
    otel_secret: flags.OtelSecret = None
    nvml_directory: flags.NvmlDirectory = None
    allow_single_step: options.AllowSingleStep = False
    no_return_probes: options.NoReturnProbes = False

    def settings(self, image: str | None, cluster: "ClusterFlags") -> Settings:
        from kubectl_gpudebug.cluster.attach.image import context_if_any, resolve_image

        only, skipped = flags.split_lists(self.only_namespaces), flags.split_lists(self.skip_namespaces)
        if both := set(only) & set(skipped):
            raise typer.BadParameter(f"--only-namespace and --skip-namespace both name {', '.join(sorted(both))}")
        pod_monitor = self.pod_monitor or bool(self.pod_monitor_labels)
        context = context_if_any(cluster)
        endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.otlp_endpoint} if self.otlp_endpoint else {}
        return Settings(
            node_selector=tuple(each for text in self.node_selector or () for each in flags.parse_node_selector(text)),
            image=resolve_image(image, context).name,
            namespace=cluster.namespace or DEFAULT_NAMESPACE,
            only_namespaces=only,
            skip_namespaces=skipped,
            max_overhead_pct=self.max_overhead_pct,
            memory_limit_mib=self.memory_limit_mib,
            priority_class=self.priority_class,
            pull_secrets=flags.split_lists(self.pull_secrets),
            nvml_directory=self.nvml_directory,
            allow_single_step=self.allow_single_step,
            return_probes=not self.no_return_probes,
            otel=flags.split_pairs(self.otel) | endpoint,
            otel_secret=self.otel_secret,
            scrape_annotations=not pod_monitor if self.scrape_annotations is None else self.scrape_annotations,
            pod_monitor=pod_monitor,
            pod_monitor_labels=flags.split_pairs(self.pod_monitor_labels),
        )
