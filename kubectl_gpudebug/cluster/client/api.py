"""Requests to the API server, decoded straight into the few fields that we read."""

import contextlib
import http.client
import logging
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar
from urllib.parse import urlencode

import msgspec
import websocket

from kubectl_gpudebug import __version__
from kubectl_gpudebug.cluster.client.connection import connect, split_url
from kubectl_gpudebug.cluster.client.credentials import LOG_IN, Credentials, load_credentials
from kubectl_gpudebug.cluster.client.kubeconfig import Context
from kubectl_gpudebug.errors import GpuDebugError

T = TypeVar("T")
Query = Mapping[str, str | Sequence[str]]

_CLIENT = "kubectl-gpu-debug"
_READ_TIMEOUT_S = 10.0
_ADMISSION_TIMEOUT_S = 35.0  # a webhook may take 30 s
_WARNING = re.compile(r'299 \S+ "(.*)"')
_CHECK_ACCESS = "Check your network or VPN and the context, with: kubectl cluster-info"

_log = logging.getLogger(__name__)


class ApiError(GpuDebugError):
    """The API server said no. Callers that know what a status means for their request say it better."""

    def __init__(self, status: int, body: bytes) -> None:
        try:
            self.message = msgspec.json.decode(body, type=_Status).message
        except msgspec.DecodeError:
            self.message = body[:300].decode(errors="replace").strip()
        self.status = status
        next_steps = {401: LOG_IN, 403: "Ask a cluster administrator for that right, or use another --context."}
        super().__init__(
            f"the API server answered {status}: {self.message}",
            next_steps.get(status, "Try again; if it persists, check the cluster with: kubectl get --raw /readyz"),
        )


class _Status(msgspec.Struct):
    message: str


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Body(msgspec.Struct, frozen=True):
    media_type: str
    content: object


class Answer(msgspec.Struct, Generic[T], frozen=True):
    body: T
    warnings: tuple[str, ...]


class Server:
    """The way to a context's API server, and the credentials that all who use it share."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._address = split_url(context.cluster.server, "https")
        self.netloc = self._address.netloc
        self._credentials = load_credentials(context)
        self._renewal = threading.Lock()

    def authenticated(self, request: str, attempt: Callable[[Credentials], T], status_of: Callable[[T], int]) -> T:
        """Tries once more, with renewed credentials, after a 401. `request` is the method and URL, for the log."""
        used = self._credentials
        try:
            return _logged(request, lambda: attempt(used), status_of)
        except ApiError as error:
            if error.status != 401:
                raise
        with self._renewal:
            if self._credentials is used:
                self._credentials = load_credentials(self._context, renewing=True)
        return _logged(request, lambda: attempt(self._credentials), status_of)

    def connect(self, credentials: Credentials, timeout_s: float) -> socket.socket:
        connected = connect(self._context.cluster, credentials.tls)
        connected.settimeout(timeout_s)
        return connected

    def url(self, path: str, query: Query) -> str:
        return f"{self._address.path.rstrip('/')}{path}?{urlencode(query, doseq=True)}".rstrip("?")

    def headers(self, credentials: Credentials) -> list[tuple[str, str]]:
        user = self._context.user
        headers = [
            ("User-Agent", f"{_CLIENT}/{__version__}"),
            ("Accept", "application/json, */*"),
            ("Authorization", credentials.authorization),
            ("Impersonate-User", user.as_user),
            *(("Impersonate-Group", group) for group in user.as_groups),
        ]
        return [(name, value) for name, value in headers if value]

    @contextlib.contextmanager
    def explaining_faults(self) -> Iterator[None]:
        server = f'{self._context.cluster.server} (context "{self._context.name}")'
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            raise GpuDebugError(
                f"the certificate of {server} is not trusted: {error.verify_message}",
                "If the cluster was rebuilt, fetch its kubeconfig again.",
            ) from error
        except (OSError, http.client.HTTPException, websocket.WebSocketException) as error:
            why = getattr(error, "strerror", None) or error
            raise GpuDebugError(f"cannot reach the API server {server}: {why}", _CHECK_ACCESS) from error
        except msgspec.DecodeError as error:
            raise GpuDebugError(f"{server} does not answer as Kubernetes does: {error}", _CHECK_ACCESS) from error


def _logged(request: str, send: Callable[[], T], status_of: Callable[[T], int]) -> T:
    began_s = time.monotonic()
    outcome: int | str = "interrupted"
    try:
        answer = send()
        outcome = status_of(answer)
        return answer
    except Exception as error:
        # Not the error's text, which may quote a header.
        outcome = error.status if isinstance(error, ApiError) else f"failed ({type(error).__name__})"
        raise
    finally:
        _log.debug("%s %s in %.0f ms", request, outcome, 1000 * (time.monotonic() - began_s))


class Api:
    """Safe in any number of threads: each request has a connection of its own."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.server = Server(context)

    def get(self, path: str, kind: type[T], query: Query | None = None) -> T:
        with self._request("GET", path, query or {}, _READ_TIMEOUT_S) as response:
            return msgspec.json.decode(response.read(), type=kind)

    def read(self, path: str, query: Query, limit_bytes: int) -> bytes:
        with self._request("GET", path, query, _READ_TIMEOUT_S) as response:
            return response.read(limit_bytes)

    def patch(self, path: str, change: object, kind: type[T], *, dry_run: bool = False) -> Answer[T]:
        return self._write("PATCH", path, _Body("application/strategic-merge-patch+json", change), kind, dry_run)

    def create(self, collection_path: str, new: object, kind: type[T], *, dry_run: bool = False) -> Answer[T]:
        return self._write("POST", collection_path, _Body("application/json", new), kind, dry_run)

    def apply(self, path: str, wanted: object, kind: type[T], *, dry_run: bool = False) -> Answer[T]:
        """Server-side apply: creates the object or updates it, taking over fields that others have set."""
        body = _Body("application/apply-patch+yaml", wanted)
        return self._write("PATCH", path, body, kind, dry_run, {"fieldManager": _CLIENT, "force": "true"})

    def delete(self, path: str, *, dry_run: bool = False, foreground: bool = False, grace_s: int | None = None) -> bool:
        """Deletes the object and what it owns; False if it was not there. With `foreground`, the owner goes last."""
        choices = {
            "propagationPolicy": "Foreground" if foreground else "Background",
            "gracePeriodSeconds": grace_s,
            "dryRun": ["All"] if dry_run else [],  # the server ignores the query of a DELETE that has a body
        }
        try:
            self._write("DELETE", path, _Body("application/json", choices), msgspec.Raw, dry_run)
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    def watch(self, path: str, kind: type[T], query: Query, duration_s: int) -> Iterator[T]:
        """Each new state of the objects, until the time is up or one of them is deleted."""
        query = {**query, "watch": "true", "timeoutSeconds": str(duration_s)}
        with self._request("GET", path, query, duration_s + _READ_TIMEOUT_S) as response:
            for line in response:
                event = msgspec.json.decode(line, type=_WatchEvent)
                if event.type not in ("ADDED", "MODIFIED"):
                    return
                yield msgspec.json.decode(event.object, type=kind)

    def websocket(self, path: str, query: Query, subprotocols: list[str]) -> websocket.WebSocket:
        def upgrade(credentials: Credentials) -> websocket.WebSocket:
            stream = websocket.WebSocket()
            try:
                stream.connect(  # type: ignore[no-untyped-call]
                    f"ws://{self.server.netloc}{self.server.url(path, query)}",  # the socket brings the TLS
                    socket=self.server.connect(credentials, _ADMISSION_TIMEOUT_S),
                    host=self.server.netloc,
                    header=[f"{name}: {value}" for name, value in self.server.headers(credentials)],
                    subprotocols=subprotocols,
                    suppress_origin=True,
                    redirect_limit=0,
                )
            except websocket.WebSocketBadStatusException as error:
                raise ApiError(error.status_code, error.resp_body or b"") from error
            return stream

        with self.server.explaining_faults():
            return self.server.authenticated(f"GET {self.server.url(path, query)}", upgrade, lambda _: 101)

    def _write(
        self, method: str, path: str, body: _Body, kind: type[T], dry_run: bool, query: Query | None = None
    ) -> Answer[T]:
        query = {**(query or {}), **({"dryRun": "All"} if dry_run else {})}
        with self._request(method, path, query, _ADMISSION_TIMEOUT_S, body) as response:
            found = map(_WARNING.match, response.headers.get_all("Warning", []))
            warnings = tuple(re.sub(r"\\(.)", r"\1", match[1]) for match in found if match)
            return Answer(msgspec.json.decode(response.read(), type=kind), warnings)

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, query: Query, timeout_s: float, body: _Body | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        def send(credentials: Credentials) -> http.client.HTTPResponse:
            connection = http.client.HTTPConnection(self.server.netloc)
            cleanup.callback(connection.close)
            connection.sock = self.server.connect(credentials, timeout_s)
            connection.putrequest(method, self.server.url(path, query))
            for name, value in self.server.headers(credentials):
                connection.putheader(name, value)
            payload = None
            if body:
                payload = msgspec.json.encode(body.content)
                connection.putheader("Content-Type", body.media_type)
                connection.putheader("Content-Length", str(len(payload)))
            connection.endheaders(payload)
            response = cleanup.enter_context(connection.getresponse())
            if response.status >= 300:
                raise ApiError(response.status, response.read())
            return response

        with self.server.explaining_faults(), contextlib.ExitStack() as cleanup:
            yield self.server.authenticated(f"{method} {self.server.url(path, query)}", send, lambda r: r.status)
