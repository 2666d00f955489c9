"""The monitor's server and its OTLP push, over loopback."""

import contextlib
import gzip
import os
import queue
import socket
import subprocess
import sys
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import BaseServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.exporter.node import Exporter
from kubectl_gpudebug.monitor.otlp_points import name_and_unit
from kubectl_gpudebug.monitor.server import MAX_CONNECTIONS, serve
from tests.unit import traces as t
from tests.unit.scrapes import Scrape, feed

LOOPBACK = "127.0.0.1"


@pytest.fixture(autouse=True)
def _no_inherited_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _servers_notice_a_shutdown_at_once(monkeypatch):
    monkeypatch.setattr(BaseServer.serve_forever, "__defaults__", (0.01,))  # the poll interval, in seconds


@pytest.fixture
def exporter():
    return Exporter("node-a")


@pytest.fixture
def collector(monkeypatch):
    """A queue of the pushes that arrive, as (path, headers, request)."""
    pushes = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            pushes.put((self.path, self.headers, ExportMetricsServiceRequest.FromString(body)))
            self.send_response(200)
            self.end_headers()

    with HTTPServer((LOOPBACK, 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{LOOPBACK}:{receiver.server_port}")
        monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "50")
        yield pushes
        receiver.shutdown()


def get(server, path, headers=None):
    with contextlib.closing(HTTPConnection(LOOPBACK, server.port, timeout=30)) as connection:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def attributes(holder):
    return {each.key: each.value.string_value for each in holder.attributes}


def by_name(request):
    return {each.name: each for scope in request.resource_metrics[0].scope_metrics for each in scope.metrics}


def test_it_serves_metrics_and_health(exporter):
    healthy = threading.Event()
    prometheus = {"X-Prometheus-Scrape-Timeout-Seconds": "10", "Accept-Encoding": "gzip"}
    with serve(exporter, 0, healthy.is_set, host=LOOPBACK) as server:

        def errors_for_prometheus():
            return Scrape(gzip.decompress(get(server, "/metrics", prometheus)[1]).decode()).value("cuda_errors_total")

        assert [get(server, path)[0] for path in ("/healthz", "/readyz", "/../etc/passwd")] == [503, 503, 404]
        healthy.set()
        assert [get(server, path)[0] for path in ("/healthz", "/readyz?verbose")] == [200, 200]
        assert errors_for_prometheus() is None
        feed(exporter.open(t.TARGET), t.training())
        assert Scrape(get(server, "/metrics")[1].decode()).value("cuda_errors_total") == 1
        assert [errors_for_prometheus(), errors_for_prometheus()] == [0, 1]
        with pytest.raises(GpuDebugError, match=f"port {server.port}"):
            serve(exporter, server.port, host=LOOPBACK)


def test_silent_clients_make_way_for_a_probe(exporter):
    with serve(exporter, 0, host=LOOPBACK) as server, contextlib.ExitStack() as stack:
        address = LOOPBACK, server.port
        silent = [stack.enter_context(socket.create_connection(address, 8)) for _ in range(MAX_CONNECTIONS)]
        assert get(server, "/healthz")[0] == 200
        assert silent[0].recv(1) == b""


def test_a_push_is_decoded_by_the_official_definitions_and_forgets_an_ended_pod(exporter, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "tenant=ml")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "k8s.cluster.name=lab")
    sink = feed(exporter.open(t.TARGET), t.training())
    with serve(exporter, 0, host=LOOPBACK):
        (path, headers, first), (_, _, second) = (collector.get(timeout=30) for _ in range(2))
        sink.close()
        assert any(b"trainer-0" not in collector.get(timeout=30)[2].SerializeToString() for _ in range(200))

    assert (path, headers["tenant"]) == ("/v1/metrics", "ml")
    expected = {"service.name": "gpu-debug-monitor", "k8s.node.name": "node-a", "k8s.cluster.name": "lab"}
    assert attributes(first.resource_metrics[0].resource).items() >= expected.items()
    pushed = by_name(first)
    memory = pushed["hw.gpu.memory.usage"]
    assert (memory.unit, memory.sum.is_monotonic, memory.sum.data_points[0].as_double) == ("By", False, 31 << 30)
    ours = {"k8s.namespace.name": "ml", "k8s.pod.name": "trainer-0", "k8s.container.name": "train"}
    assert attributes(pushed["hw.gpu.utilization"].gauge.data_points[0]) == ours | {"hw.id": "GPU-0"}
    calls, later = (by_name(push)["gpu_debug.cuda_calls"].sum for push in (first, second))
    assert (calls.is_monotonic, calls.data_points[0].as_double) == (True, 60_000)
    assert later.data_points[0].start_time_unix_nano == calls.data_points[0].start_time_unix_nano > 0
    launches = pushed["gpu_debug.cuda_call_duration"].histogram.data_points[0]
    assert (launches.count, launches.bucket_counts[:3]) == (60_000, [58_000, 0, 2000])
    assert tuple(launches.explicit_bounds) == metrics.LATENCY_BUCKETS_S


def test_no_two_metrics_share_a_name_in_otlp():
    assert len({name_and_unit(metric)[0] for metric in metrics.METRICS}) == len(metrics.METRICS)


def test_a_collector_that_never_answers_holds_up_neither_scrapes_nor_the_end(exporter, monkeypatch):
    with socket.create_server((LOOPBACK, 0)) as mute:
        mute.settimeout(30)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", f"http://{LOOPBACK}:{mute.getsockname()[1]}/")
        monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "50")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")
        server = serve(exporter, 0, host=LOOPBACK)
        with mute.accept()[0]:
            feed(exporter.open(t.TARGET), t.training())
            assert b"trainer-0" in get(server, "/metrics")[1]
            server.close()


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "speaks only http/protobuf"),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", LOOPBACK, "must be a URL"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "-1", "OTLP cannot be set up"),
        ("OTEL_METRICS_EXPORTER", "none", ""),
        ("OTEL_SDK_DISABLED", "true", ""),
    ],
)
def test_a_push_that_cannot_or_must_not_run_leaves_the_scrape(
    exporter, collector, monkeypatch, capsys, name, value, said
):
    monkeypatch.setenv(name, value)
    with serve(exporter, 0, host=LOOPBACK) as server:
        assert get(server, "/metrics")[0] == 200
    complaint = capsys.readouterr().err
    assert said in complaint if said else not complaint
    assert collector.empty()


def test_the_sdk_is_not_imported_without_an_endpoint():
    program = (
        "import sys; from kubectl_gpudebug.monitor.server import Exporter, serve;"
        f"serve(Exporter(), 0, host={LOOPBACK!r}); sys.exit('opentelemetry' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
