"""A socket to the API server. Requests and exec streams share it, so both take the same proxy and TLS."""

import contextlib
import http.client
import ipaddress
import os
import socket
import ssl
from urllib.parse import SplitResult, unquote, urlsplit

from kubectl_gpudebug.cluster.credentials import basic_authorization
from kubectl_gpudebug.cluster.kubeconfig import Cluster
from kubectl_gpudebug.errors import GpuDebugError

CONNECT_TIMEOUT_S = 5.0
_DEFAULT_PORTS = {"http": 80, "socks5": 1080, "socks5h": 1080}


def split_url(url: str, default_scheme: str) -> SplitResult:
    try:
        parts = urlsplit(url if "://" in url else f"{default_scheme}://{url}")
        if not parts.hostname or parts.port == 0:
            raise ValueError("it has no host or port")
    except ValueError as error:
        raise GpuDebugError(
            f'"{url.rpartition("@")[2]}" is not a valid address: {error}',
            "Correct the server or proxy in the kubeconfig, or HTTPS_PROXY.",
        ) from error
    return parts


def dial(cluster: Cluster, tls: ssl.SSLContext) -> socket.socket:
    server = split_url(cluster.server, "https")
    host, port = _address(server)
    if proxy_url := cluster.proxy_url or proxy_from_environment(server.scheme, host):
        connected = _through(split_url(proxy_url, "http"), host, port)
    else:
        connected = _connect(http.client.HTTPConnection(host, port, timeout=CONNECT_TIMEOUT_S))
    if server.scheme == "http":
        return connected
    return tls.wrap_socket(connected, server_hostname=cluster.tls_server_name or host)


def proxy_from_environment(scheme: str, host: str) -> str:
    """As kubectl chooses it: loopback is never proxied, and NO_PROXY may hold CIDR ranges, unlike in urllib."""
    exempt = ["localhost", "127.0.0.0/8", "::1", *_environment("no_proxy").split(",")]
    if any(_covers(entry.strip().lower(), host) for entry in exempt):
        return ""
    return _environment(f"{scheme}_proxy")


def _environment(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _covers(entry: str, host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    domain = entry.partition(":")[0].lstrip("*.")
    return entry == "*" or (bool(domain) and f".{host}".endswith(f".{domain}"))


def _address(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or _DEFAULT_PORTS.get(url.scheme, 443)


def _connect(route: http.client.HTTPConnection) -> socket.socket:
    route.connect()
    connected: socket.socket = route.sock
    return connected


def _through(proxy: SplitResult, host: str, port: int) -> socket.socket:
    tunnel = {"http": _http_tunnel, "socks5": _socks_tunnel, "socks5h": _socks_tunnel}.get(proxy.scheme)
    if tunnel is None:
        raise GpuDebugError(
            f"the proxy {proxy.hostname} is of type {proxy.scheme}, and only http:// and socks5:// are supported",
            "Use a proxy of those types, or forward a local port to the API server.",
        )
    try:
        return tunnel(proxy, host, port)
    except OSError as error:
        raise ConnectionError(
            f"through the proxy {proxy.netloc.rpartition('@')[2]}: {error.strerror or error}"
        ) from error


def _http_tunnel(proxy: SplitResult, host: str, port: int) -> socket.socket:
    headers = {}
    if proxy.username:
        headers["Proxy-Authorization"] = basic_authorization(*_login(proxy))
    route = http.client.HTTPConnection(*_address(proxy), timeout=CONNECT_TIMEOUT_S)
    route.set_tunnel(host, port, headers)
    return _connect(route)


def _socks_tunnel(proxy: SplitResult, host: str, port: int) -> socket.socket:
    from python_socks import ProxyError, ProxyType
    from python_socks.sync import Proxy

    # The proxy resolves the name, as with kubectl: behind `ssh -D`, only it can.
    route = Proxy(ProxyType.SOCKS5, *_address(proxy), *_login(proxy), rdns=True)
    try:
        connected: socket.socket = route.connect(host, port, CONNECT_TIMEOUT_S)
    except ProxyError as error:
        raise ConnectionError(str(error)) from error
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connected


def _login(proxy: SplitResult) -> tuple[str, str]:
    return unquote(proxy.username or ""), unquote(proxy.password or "")
