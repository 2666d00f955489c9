"""A socket to the API server. Requests and exec streams share it, so both take the same proxy and TLS."""

import contextlib
import http.client
import ipaddress
import os
import socket
import ssl
from urllib.parse import SplitResult, unquote, urlsplit

from kubectl_gpudebug.cluster.client.credentials import basic_authorization
from kubectl_gpudebug.cluster.client.kubeconfig import Cluster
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


def connect(cluster: Cluster, tls: ssl.SSLContext) -> socket.socket:
    server = split_url(cluster.server, "https")
    host, port = _address(server)
    if proxy_url := cluster.proxy_url or proxy_from_environment(server.scheme, host):
        connected = _through(split_url(proxy_url, "http"), host, port, tls)
    else:
        connected = _open(host, port)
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


def _open(host: str, port: int) -> socket.socket:
    connected = socket.create_connection((host, port), CONNECT_TIMEOUT_S)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connected


def _through(proxy: SplitResult, host: str, port: int, tls: ssl.SSLContext) -> socket.socket:
    try:
        if proxy.scheme in ("socks5", "socks5h"):
            return _socks_tunnel(proxy, host, port)
        if proxy.scheme in ("http", "https"):
            return _connect_tunnel(proxy, host, port, tls)
    except OSError as error:
        address = proxy.netloc.rpartition("@")[2]
        raise ConnectionError(f"through the proxy {address}: {error.strerror or error}") from error
    raise GpuDebugError(
        f"the proxy {proxy.hostname} is of type {proxy.scheme}",
        "Use an http://, https:// or socks5:// proxy, as with kubectl.",
    )


def _connect_tunnel(proxy: SplitResult, host: str, port: int, tls: ssl.SSLContext) -> socket.socket:
    if proxy.scheme == "https":
        from kubectl_gpudebug.cluster.client.tls_relay import relayed

        connected = relayed(_address(proxy), tls, CONNECT_TIMEOUT_S)  # trusted as the cluster is, as in kubectl
    else:
        connected = _open(*_address(proxy))
    server = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    request = http.client.HTTPConnection(host, port)
    request.sock = connected
    headers = {"Host": server}
    if proxy.username:
        headers["Proxy-Authorization"] = basic_authorization(*_login(proxy))
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(connected.close)
        request.request("CONNECT", server, headers=headers)
        with http.client.HTTPResponse(connected, method="CONNECT") as response:
            response.begin()
        if response.status != 200:
            raise ConnectionError(f"it answered {response.status} {response.reason}")
        on_failure.pop_all()
    return connected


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
