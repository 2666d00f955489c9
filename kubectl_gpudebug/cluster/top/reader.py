"""Many reads from the API server, over connections that are kept and with compression."""

import contextlib
import http.client
import socket
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import msgspec

from kubectl_gpudebug.cluster.client.api import Api, ApiError, Query
from kubectl_gpudebug.cluster.client.credentials import Credentials

T = TypeVar("T")

PAGE_SIZE = 500
_LIST_TIMEOUT_S = 30.0
_LIST_LIMIT_BYTES = 1 << 30
_REFUSAL_LIMIT_BYTES = 4096
_WATCH_S = 60  # a connection that died silently is noticed this late


class BadAnswer(http.client.HTTPException):
    """What came back was too large, or not the thing asked for."""


class _Position(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct, Generic[T]):
    metadata: _Position
    items: list[T] | None = None


class Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


def read_body(response: http.client.HTTPResponse, limit_bytes: int, deadline_s: float) -> bytes:
    """Unpacked. The deadline is on the monotonic clock, and ends an answer that trickles."""
    unpacker = zlib.decompressobj(wbits=31) if response.headers.get("Content-Encoding") == "gzip" else None
    body = bytearray()
    while chunk := response.read1(1 << 18):
        try:
            body += unpacker.decompress(chunk, limit_bytes + 1 - len(body)) if unpacker else chunk
        except zlib.error as error:
            raise BadAnswer("its answer was garbled") from error
        if len(body) > limit_bytes:
            raise BadAnswer(f"its answer was larger than {limit_bytes >> 20} MiB")
        if time.monotonic() > deadline_s:
            raise TimeoutError("timed out")
    if response.length or (unpacker and not unpacker.eof):
        raise BadAnswer("its answer broke off")
    return bytes(body)


class Reader:
    """Safe in any number of threads. It only ever sends GET."""

    def __init__(self, api: Api) -> None:
        self.context = api.context
        self._server = api.server
        self._idle: list[tuple[socket.socket, Credentials]] = []
        self._busy: set[socket.socket] = set()
        self._closed = False

    def close(self) -> None:
        """Also ends the reads that other threads are waiting in."""
        self._closed = True
        for each in self._busy.copy():
            with contextlib.suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)
        self._idle_socket(None)

    def pages(self, path: str, kind: type[T], query: Query) -> Iterator[tuple[list[T], str]]:
        """The items of each page, and the version of the list."""
        query = {**query, "limit": str(PAGE_SIZE)}
        while True:
            with self._server.explaining_faults():
                body = self.fetch(path, query, _LIST_TIMEOUT_S, _LIST_LIMIT_BYTES)
                page = msgspec.json.decode(body, type=_Page[kind])  # type: ignore[valid-type]
            yield page.items or [], page.metadata.resource_version
            if not page.metadata.next_page:
                return
            query = {**query, "continue": page.metadata.next_page}

    def items(self, path: str, kind: type[T], query: Query | None = None) -> list[T]:
        return [item for page, _ in self.pages(path, kind, query or {}) for item in page]

    def events(self, path: str, query: Query, version: str, on_contact: Callable[[], None]) -> Iterator[Event]:
        """What happens after that version, until the server ends the watch."""
        watching = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_S)}
        query = {**query, **watching, "resourceVersion": version}
        with self._server.explaining_faults(), self._response(path, query, _WATCH_S + 10, "identity") as response:
            on_contact()
            for line in response:
                yield msgspec.json.decode(line, type=Event)

    def fetch(self, path: str, query: Query, timeout_s: float, limit_bytes: int) -> bytes:
        """Raises ApiError, OSError or HTTPException."""
        deadline_s = time.monotonic() + timeout_s
        with self._response(path, query, timeout_s, "gzip") as response:
            return read_body(response, limit_bytes, deadline_s)

    @contextlib.contextmanager
    def _response(self, path: str, query: Query, timeout_s: float, encoding: str) -> Iterator[http.client.HTTPResponse]:
        """The caller reads it to its end, or raises."""

        def send(credentials: Credentials) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse, Credentials]:
            kept = self._idle_socket(credentials)
            connection = http.client.HTTPConnection(self._server.netloc)
            cleanup.callback(connection.close)
            connection.sock = kept or self._server.connect(credentials, timeout_s)
            connection.sock.settimeout(timeout_s)
            self._busy.add(connection.sock)
            in_use.callback(self._busy.discard, connection.sock)
            if self._closed:
                raise ConnectionAbortedError("the reader was closed")
            try:
                connection.putrequest("GET", self._server.url(path, query), skip_accept_encoding=True)
                for name, value in [*self._server.headers(credentials), ("Accept-Encoding", encoding)]:
                    connection.putheader(name, value)
                connection.endheaders()
                response = in_use.enter_context(connection.getresponse())
            except OSError as error:
                if not kept or isinstance(error, TimeoutError):
                    raise
                return send(credentials)  # the server had closed it meanwhile
            if response.status >= 300:
                raise _refusal(response, proxied="/proxy/" in path)
            return connection, response, credentials

        with contextlib.ExitStack() as cleanup:
            with contextlib.ExitStack() as in_use:
                request = f"GET {self._server.url(path, query)}"
                connection, response, used = self._server.authenticated(request, send, lambda sent: sent[1].status)
                yield response
            if connection.sock and not self._closed:
                self._idle.append((connection.sock, used))
                connection.sock = None

    def _idle_socket(self, wanted: Credentials | None) -> socket.socket | None:
        """Closes those opened with other credentials: a connection keeps its client certificate, even once expired."""
        with contextlib.suppress(IndexError):
            while True:
                idle, used = self._idle.pop()
                if used is wanted:
                    return idle
                idle.close()
        return None


def _refusal(response: http.client.HTTPResponse, proxied: bool) -> Exception:
    """A pod behind the proxy has statuses of its own, and its 401 is no reason to log in again."""
    body = response.read(_REFUSAL_LIMIT_BYTES)
    if b'"Status"' in body or not proxied:
        return ApiError(response.status, body)
    return BadAnswer(f"it answered with status {response.status}")
