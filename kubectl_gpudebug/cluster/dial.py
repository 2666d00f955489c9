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
        route = _tunnel(split_url(proxy_url, "http"), host, port)
    else:
        route = http.client.HTTPConnection(host, port, timeout=CONNECT_TIMEOUT_S)
    route.connect()
    connected: socket.socket = route.sock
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
    return url.hostname or "", url.port or (80 if url.scheme == "http" else 443)


def _tunnel(proxy: SplitResult, host: str, port: int) -> http.client.HTTPConnection:
    if proxy.scheme != "http":
        raise GpuDebugError(
            f"the proxy {proxy.hostname} is of type {proxy.scheme}, and only http:// proxies are supported",
            "Use an HTTP proxy that allows CONNECT, or forward a local port to the API server.",
        )
    headers = {}
    if proxy.username:
        headers["Proxy-Authorization"] = basic_authorization(unquote(proxy.username), unquote(proxy.password or ""))
    route = http.client.HTTPConnection(*_address(proxy), timeout=CONNECT_TIMEOUT_S)
    route.set_tunnel(host, port, headers)
    return route
