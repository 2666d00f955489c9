"""The flags of `monitor`. They are checked here, since `monitor manifest` has no server to do it."""

import re
from collections.abc import Callable
from enum import StrEnum, auto
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from kubectl_gpudebug.commands.options import DNS_LABEL, TextOrJson, parse_duration_s
from kubectl_gpudebug.monitor.manifest.settings import DEFAULT_NAMESPACE, MEMORY_REQUEST_MIB, NodeRequirement

_DOMAIN = rf"{DNS_LABEL}(?:\.{DNS_LABEL})*"
_LABEL_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:{_DOMAIN}/)?{_LABEL_WORD}"
_VALUE = rf"(?:{_LABEL_WORD})?"
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}
_MIB = {"Mi": 1.0, "Gi": 1024.0, "M": 1e6 / 2**20, "G": 1e9 / 2**20}


class DocumentFormat(StrEnum):
    yaml = auto()
    json = auto()


def parse_node_selector(text: str) -> list[NodeRequirement]:
    return [_requirement(term.strip()) for term in re.split(r",(?![^(]*\))", text)]


def _requirement(term: str) -> NodeRequirement:
    if found := re.fullmatch(rf"(!?)\s*({_KEY})", term):
        return NodeRequirement(found[2], "DoesNotExist" if found[1] else "Exists")
    if found := re.fullmatch(rf"({_KEY})\s*(==?|!=)\s*({_VALUE})", term) or re.fullmatch(
        rf"({_KEY})\s+(in|notin)\s*\(\s*({_LABEL_WORD}(?:\s*,\s*{_LABEL_WORD})*)\s*\)", term
    ):
        return NodeRequirement(found[1], _OPERATORS[found[2]], tuple(re.split(r"\s*,\s*", found[3])))
    raise typer.BadParameter(
        f"{term!r} is not a selector such as pool=gpu, pool!=cpu, pool, !pool or 'pool in (a,b)'",
        param_hint="--node-selector",
    )


def split_lists(lists: list[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for names in lists or () for name in names.split(",")))


def split_pairs(pairs: list[str] | None) -> dict[str, str]:
    return {key: value for key, _, value in (pair.partition("=") for pair in pairs or ())}


def _parse_memory_mib(text: str) -> int:
    found = re.fullmatch(rf"([0-9]{{1,6}}(?:\.[0-9]+)?)({'|'.join(_MIB)})", text)
    if not found or (size_mib := int(float(found[1]) * _MIB[found[2]])) < MEMORY_REQUEST_MIB:
        raise typer.BadParameter(f"{text!r} is not a size such as 768Mi or 2Gi, of at least {MEMORY_REQUEST_MIB}Mi")
    return size_mib


def _parse_url(text: str) -> str:
    try:
        url = urlsplit(text)
        is_url = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not re.search(r"\s", text)
    except ValueError:
        is_url = False
    if not is_url:
        raise typer.BadParameter(f"{text!r} is not a URL such as http://collector.observability:4318")
    return text


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise typer.BadParameter(f"{text!r} is not {what}")
        return text

    return parse


def _option(*names: str, metavar: str, pattern: str, what: str, help: str) -> Any:
    return typer.Option(*names, metavar=metavar, parser=_matching(pattern, what), help=help)


def _namespace(help: str) -> Any:
    return _option("--namespace", "-n", metavar="NAME", pattern=DNS_LABEL, what="a namespace's name", help=help)


def _namespaces(flag: str, help: str) -> Any:
    return _option(
        flag, metavar="NAMES", pattern=rf"{DNS_LABEL}(?:,{DNS_LABEL})*", what="a list of namespaces", help=help
    )


def _name(flag: str, help: str) -> Any:
    return _option(flag, metavar="NAME", pattern=_DOMAIN, what="the name of a Kubernetes object", help=help)


def _labels(flag: str, help: str) -> Any:
    return _option(flag, metavar="KEY=VALUE", pattern=f"{_KEY}={_VALUE}", what="a label as KEY=VALUE", help=help)


Namespace = Annotated[str | None, _namespace(f"The monitor's own namespace. Default: {DEFAULT_NAMESPACE}.")]
AnyNamespace = Annotated[str | None, _namespace("The monitor's own namespace. Default: wherever it is.")]
NodeSelector = Annotated[
    list[str] | None,
    typer.Option("--node-selector", metavar="SELECTOR", help="Run on these nodes. Default: known GPU node labels."),
]
OnlyNamespaces = Annotated[list[str] | None, _namespaces("--only-namespace", "Trace pods in these namespaces alone.")]
SkipNamespaces = Annotated[list[str] | None, _namespaces("--skip-namespace", "Never trace pods in these namespaces.")]
MemoryLimit = Annotated[
    int, typer.Option("--memory-limit", parser=_parse_memory_mib, metavar="SIZE", help="Each pod's memory limit.")
]
PriorityClass = Annotated[str | None, _name("--priority-class", "The pods' priority class. Default: none.")]
PullSecrets = Annotated[list[str] | None, _name("--pull-secret", "An image pull secret in the monitor's namespace.")]
NvmlDirectory = Annotated[
    str | None,
    _option(
        "--nvml-directory",
        metavar="DIR",
        pattern=r"/[^\0\n]*",
        what="an absolute path",
        help="Where the nodes keep libnvidia-ml.so.1, if it is not found.",
    ),
]
OtlpEndpoint = Annotated[
    str | None, typer.Option("--otlp-endpoint", parser=_parse_url, metavar="URL", help="Also push by OTLP to here.")
]
Otel = Annotated[
    list[str] | None,
    _option(
        "--otel",
        metavar="NAME=VALUE",
        pattern=r"OTEL_[A-Z0-9_]+=[^\0\n]*",
        what="a setting such as OTEL_METRIC_EXPORT_INTERVAL=15000",
        help="Set one of OpenTelemetry's OTEL_ variables. May be repeated.",
    ),
]
OtelSecret = Annotated[str | None, _name("--otel-secret", "A secret whose keys are OTEL_ variables, for credentials.")]
PodMonitor = Annotated[bool, typer.Option("--pod-monitor", help="Add a PodMonitor, for the Prometheus Operator.")]
PodMonitorLabels = Annotated[
    list[str] | None, _labels("--pod-monitor-label", "A label by which your Prometheus selects PodMonitors.")
]
RuleLabels = Annotated[list[str] | None, _labels("--label", "A label by which your Prometheus selects rules.")]
ScrapeAnnotations = Annotated[
    bool | None,
    typer.Option(
        "--scrape-annotations/--no-scrape-annotations",
        show_default=False,
        help="Annotate the pods with prometheus.io/scrape. Default: unless there is a PodMonitor.",
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Have the server check everything, and change nothing.")]
Wait = Annotated[bool, typer.Option("--wait/--no-wait", help="Wait until the cluster has done it.")]
Timeout = Annotated[float, typer.Option("--timeout", parser=parse_duration_s, metavar="TIME", help="How long to wait.")]
Status = Annotated[TextOrJson, typer.Option("--output", "-o", help="The format.")]
Document = Annotated[DocumentFormat, typer.Option("--output", "-o", help="The format.")]
