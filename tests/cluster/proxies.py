"""Real CONNECT and SOCKS5 proxies on loopback. Whatever is asked for, each leads only to the test cluster."""

import base64
import contextlib
import select
import socket
import socketserver
import ssl
import threading

from tests.bed.host import run

_LOGIN = b"me", b"p@ss"


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, client = self.server, self.request
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            if proxy.tls:
                client = cleanup.enter_context(proxy.tls.wrap_socket(client, server_side=True))
            greet = _greet_socks if proxy.scheme == "socks5" else _greet_connect
            if asked := greet(client, cleanup.enter_context(client.makefile("rb"))):
                proxy.asked.append(asked)
                proxy.clients.append(client)
                _pump(client, cleanup.enter_context(socket.create_connection(proxy.upstream)))


def _greet_connect(client, incoming):
    head = list(iter(lambda: incoming.readline().strip(), b""))
    if b"Proxy-Authorization: Basic " + base64.b64encode(b":".join(_LOGIN)) not in head:
        client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
        return None
    client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
    return head[0].split()[1].decode()


def _greet_socks(client, incoming):
    def field():
        return incoming.read(incoming.read(1)[0])

    assert incoming.read(1) == b"\5"
    assert 2 in field()
    client.sendall(b"\5\2")
    incoming.read(1)
    if (field(), field()) != _LOGIN:
        client.sendall(b"\1\1")
        return None
    client.sendall(b"\1\0")
    assert incoming.read(4) == b"\5\1\0\3", "a CONNECT to a name"
    asked = f"{field().decode()}:{int.from_bytes(incoming.read(2))}"
    client.sendall(b"\5\0\0\1" + bytes(6))
    return asked


def _pump(client, server):
    while True:
        for ready in select.select([client, server], [], [])[0]:
            if not (chunk := ready.recv(1 << 16)):
                return
            (server if ready is client else client).sendall(chunk)


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, scheme, upstream, folder):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.scheme, self.upstream = scheme, upstream
        self.url = f"{scheme}://me:p%40ss@127.0.0.1:{self.server_address[1]}"
        self.asked, self.clients = [], []
        self.tls, self.certificate = None, b""
        if scheme == "https":
            key, certificate = folder / "proxy.key", folder / "proxy.crt"
            request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=proxy -addext"
            run("openssl", *request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate)
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(certificate, key)
            self.certificate = certificate.read_bytes()

    def drop_connections(self):
        for client in self.clients:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(client, socket.SHUT_RDWR)


@contextlib.contextmanager
def proxy_to(upstream, scheme, folder):
    with Proxy(scheme, upstream, folder) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,)).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            proxy.drop_connections()
