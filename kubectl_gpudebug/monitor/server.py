"""Serves /metrics, /healthz and /readyz from threads of its own, so that no client can hold up the tracer."""

import contextlib
import gzip
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor.exporter.node import Exporter, Reader
from kubectl_gpudebug.monitor.exporter.text import CONTENT_TYPE, render
from kubectl_gpudebug.monitor.metrics import PORT
from kubectl_gpudebug.monitor.otlp import start_push

MAX_CONNECTIONS = 32
_TIMEOUT_S = 10
_MAX_READERS = 32
_MOST_RENDERING_SHARE = 0.2  # of the time, since rendering shares the interpreter and the CPU limit with the tracer
# Prometheus and the agents built on it send this.
_SCRAPER_HEADER = "X-Prometheus-Scrape-Timeout-Seconds"


def serve(
    exporter: Exporter, port: int = PORT, healthy: Callable[[], bool] = lambda: True, *, host: str = ""
) -> "Server":
    """Returns at once. It also pushes by OTLP, if the environment names an endpoint."""
    try:
        return Server(exporter, host, port, healthy)
    except (OSError, OverflowError) as error:
        raise GpuDebugError(f"cannot serve metrics on port {port}: {error}", "Choose another port.") from error


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, exporter: Exporter, host: str, port: int, healthy: Callable[[], bool]) -> None:
        if not host and socket.has_dualstack_ipv6():
            self.address_family = socket.AF_INET6
        super().__init__((host, port), _Handler)
        self.port: int = self.server_address[1]
        self.healthy = healthy
        self._exporter = exporter
        self._readers: dict[tuple[str, str], Reader] = {}
        self._rendering = threading.Lock()
        self._rested_s = 0.0
        self._connections: list[socket.socket] = []
        self._stop_push = None
        try:
            self._stop_push = start_push(exporter)
        except GpuDebugError as error:
            print(f"warning: nothing is pushed, because {error.cause}. {error.next_step}", file=sys.stderr, flush=True)
        threading.Thread(target=self.serve_forever, name="metrics", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        if self._stop_push:
            self._stop_push()

    def __exit__(self, *_: object) -> None:
        self.close()

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def process_request(self, request: Any, client_address: Any) -> None:
        """The oldest connection makes way, so that slow clients cannot make the kubelet's probe fail."""
        self._connections = [each for each in self._connections if each.fileno() >= 0]
        if len(self._connections) >= MAX_CONNECTIONS:
            with contextlib.suppress(OSError):
                self._connections.pop(0).shutdown(socket.SHUT_RDWR)
        self._connections.append(request)
        super().process_request(request, client_address)

    def scrape(self, scraper: tuple[str, str] | None) -> bytes | None:
        """None if too many others are in line."""
        if not self._rendering.acquire(timeout=_TIMEOUT_S / 2):
            return None
        try:
            time.sleep(max(0.0, self._rested_s - time.monotonic()))
            began_s = time.thread_time()
            text = render(self._exporter.samples(self._reader(scraper) if scraper else None))
            self._rested_s = time.monotonic() + (time.thread_time() - began_s) * (1 / _MOST_RENDERING_SHARE - 1)
            return text
        finally:
            self._rendering.release()

    def _reader(self, scraper: tuple[str, str]) -> Reader:
        self._readers[scraper] = self._readers.pop(scraper, Reader())
        if len(self._readers) > _MAX_READERS:
            del self._readers[next(iter(self._readers))]
        return self._readers[scraper]


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = _TIMEOUT_S

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the client has gone
            super().handle()

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/metrics":
                self._send_metrics()
            case "/healthz" | "/readyz" if self.server.healthy():
                self._send(HTTPStatus.OK, b"ok\n")
            case "/healthz" | "/readyz":
                self._send(HTTPStatus.SERVICE_UNAVAILABLE, b"the tracer is not running\n")
            case _:
                self._send(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n")

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each probe and scrape would drown the log."""

    def _send_metrics(self) -> None:
        scraper = (self.client_address[0], self.headers.get("User-Agent", "")[:100])
        text = self.server.scrape(scraper if _SCRAPER_HEADER in self.headers else None)
        if text is None:
            self._send(HTTPStatus.SERVICE_UNAVAILABLE, b"too many scrapes at once\n")
        elif "gzip" in self.headers.get("Accept-Encoding", ""):
            self._send(HTTPStatus.OK, gzip.compress(text, compresslevel=1), encoding="gzip")
        else:
            self._send(HTTPStatus.OK, text)

    def _send(self, status: HTTPStatus, body: bytes, encoding: str | None = None) -> None:
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        if encoding:
            self.send_header("Content-Encoding", encoding)
        self.end_headers()
        self.wfile.write(body)
