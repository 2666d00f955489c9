"""Faults of the API server that a healthy test cluster does not produce."""

import ast
import http.server
import json
import socket
import threading

import pytest

from kubectl_gpudebug.cluster.client import api as api_module
from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.kubeconfig import Cluster, Context, User
from kubectl_gpudebug.cluster.client.objects import Named
from kubectl_gpudebug.cluster.top.reader import Reader
from kubectl_gpudebug.errors import GpuDebugError


@pytest.fixture
def serve():
    servers = []

    def start(answer, as_proxy=False, **user):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_CONNECT(self):
                """Plays the server at the tunnel's far end too."""
                self.tunnel = f"{self.path} {self.headers['Proxy-Authorization']}"
                self.send_response(200)
                self.end_headers()
                self.close_connection = False

            def do_GET(self):
                status, body = answer(self)
                self.send_response(status)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body.encode())

        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"127.0.0.1:{server.server_port}"
        proxied = Cluster(f"http://{address}", proxy_url=f"http://me:pw@{address}")
        return Api(Context("test", proxied if as_proxy else Cluster(f"http://{address}/prefix/"), User(**user), "ns"))

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_an_expired_token_is_renewed_once(serve, tmp_path):
    token = tmp_path / "token"
    token.write_text("old")
    api = serve(
        lambda request: (200, '{"name": "ok"}') if request.headers["Authorization"] == "Bearer new" else (401, ""),
        token_file=str(token),
    )
    with pytest.raises(GpuDebugError, match="401") as refusal:
        api.get("/x", Named)
    assert "Log in" in refusal.value.next_step
    token.write_text("new")
    assert api.get("/x", Named).name == "ok"


def test_kept_connections_are_not_reused_after_a_renewal(serve):
    expired = set()

    def answer(request):
        request.protocol_version, request.close_connection = "HTTP/1.1", False
        return (401, '{"kind": "Status"}') if request.client_address in expired else (200, str(request.client_address))

    reader = Reader(serve(answer))
    with reader._response("/x", {}, 30, "identity") as first, reader._response("/x", {}, 30, "identity") as second:
        expired.update(ast.literal_eval(each.read().decode()) for each in (first, second))
    assert len(expired) == 2
    assert ast.literal_eval(reader.fetch("/x", {}, 30, 100).decode()) not in expired
    reader.close()


def test_a_request_keeps_the_servers_path_prefix_and_every_group(serve):
    def echo(request):
        return 200, json.dumps({"name": " ".join([request.path, *request.headers.get_all("Impersonate-Group")])})

    assert serve(echo, as_user="me", as_groups=("a", "b")).get("/x", Named).name == "/prefix/x a b"


def test_requests_and_exec_streams_both_go_through_the_proxy(serve):
    api = serve(lambda request: (403, request.tunnel), as_proxy=True)
    for attempt in (lambda: api.get("/x", Named), lambda: api.websocket("/x", {}, [])):
        with pytest.raises(GpuDebugError, match=r"403: 127.0.0.1:\d+ Basic bWU6cHc="):
            attempt()


def test_a_login_page_is_not_mistaken_for_kubernetes(serve):
    with pytest.raises(GpuDebugError, match="does not answer as Kubernetes"):
        serve(lambda _: (200, "<html>")).get("/x", Named)


def test_a_server_that_never_answers_times_out(monkeypatch):
    monkeypatch.setattr(api_module, "_READ_TIMEOUT_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        api = Api(Context("test", Cluster(f"http://127.0.0.1:{silent.getsockname()[1]}"), User(), "default"))
        with pytest.raises(GpuDebugError, match=r"cannot reach the API server .* timed out"):
            api.get("/x", Named)
