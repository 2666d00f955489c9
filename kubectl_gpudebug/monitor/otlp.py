"""The optional OTLP push, set up by OpenTelemetry's standard variables. The SDK is imported only when it is on."""

import os
from collections.abc import Callable
from urllib.parse import urlsplit

from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor.exporter.node import Exporter

PROTOCOL = "http/protobuf"
_LAST_PUSH_MS = 2000  # a dead collector must not hold up the end of the pod


def start_push(exporter: Exporter) -> Callable[[], None] | None:
    """Returns what stops it, or None if it is off."""
    endpoint = _setting("ENDPOINT")
    wanted = os.environ.get("OTEL_METRICS_EXPORTER", "").replace(" ", "").lower() or "otlp"
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if not endpoint or disabled or "otlp" not in wanted.split(","):
        return None
    if (protocol := _setting("PROTOCOL") or PROTOCOL) != PROTOCOL:
        raise GpuDebugError(
            f"OTLP over {protocol!r} was asked for, and the monitor speaks only {PROTOCOL}",
            "Unset OTEL_EXPORTER_OTLP_PROTOCOL, and name the collector's HTTP port, which is usually 4318.",
        )
    try:
        address = urlsplit(endpoint)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ValueError("the endpoint must be a URL such as http://collector:4318")
        return _start(exporter)
    except (ValueError, OSError, RuntimeError) as error:
        raise GpuDebugError(f"OTLP cannot be set up: {error}", "Correct the OTEL_ variables.") from error


def _setting(name: str) -> str:
    specific, general = (os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}{name}", "") for signal in ("METRICS_", ""))
    return specific.strip() or general.strip()


def _start(exporter: Exporter) -> Callable[[], None]:
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    from kubectl_gpudebug.monitor.otlp_points import Producer, resource

    reader = PeriodicExportingMetricReader(OTLPMetricExporter(), metric_producers=[Producer(exporter)])
    provider = MeterProvider([reader], resource(exporter.node), shutdown_on_exit=False)
    return lambda: provider.shutdown(timeout_millis=_LAST_PUSH_MS)
