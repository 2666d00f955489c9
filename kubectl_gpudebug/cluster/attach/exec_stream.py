"""A command in a container, as a `session.channel.Channel`.

Each websocket message starts with a byte that names its stream. We read the frames ourselves, because the
`kubernetes` package's buffering is quadratic and falls behind a busy agent.
"""

import contextlib
import logging
import select
import ssl
import threading
import time
from collections.abc import Sequence

import msgspec
import websocket

from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.objects import Pod
from kubectl_gpudebug.session.channel import LEFT_IN_ORDER

_STDIN, _STDOUT, _STDERR, _STATUS = b"\0", b"\1", b"\2", b"\3"
_SUBPROTOCOLS = ["v5.channel.k8s.io", "v4.channel.k8s.io"]
_WRITE_TIMEOUT_S = 5.0
_CLOSE_CHECK_S = 0.5
_DIAGNOSTICS_BYTES = 2000

_log = logging.getLogger(__name__)


class _ExitStatus(msgspec.Struct):
    message: str = LEFT_IN_ORDER


def open_exec(api: Api, pod: Pod, container: str, command: Sequence[str]) -> "ExecChannel":
    query = {"container": container, "command": command, "stdin": "true", "stdout": "true", "stderr": "true"}
    stream = api.websocket(f"{pod.path}/exec", query, _SUBPROTOCOLS)
    _log.debug("exec stream to %s/%s is open (%s)", pod.name, container, stream.subprotocol)
    return ExecChannel(stream)


class ExecChannel:
    """A TLS connection must not be used by two threads at once, so the reader waits for data outside the lock."""

    def __init__(self, stream: websocket.WebSocket) -> None:
        assert stream.sock
        self._stream = stream
        self._socket = stream.sock
        self._lock = threading.Lock()
        self._stderr = b""
        self._status = b""
        self._ended = False
        self._writable = True

    def read(self, timeout_s: float) -> bytes | None:
        deadline = time.monotonic() + timeout_s
        while not self._ended:
            message = self._next_message()
            if message is None:
                if (left_s := deadline - time.monotonic()) <= 0:
                    return None
                with contextlib.suppress(OSError, ValueError):  # closed by another thread
                    select.select([self._socket], [], [], min(left_s, _CLOSE_CHECK_S))
                continue
            stream, data = message[:1], message[1:]
            if stream == _STDOUT and data:
                return data
            if stream == _STDERR:
                self._stderr = (self._stderr + data)[-_DIAGNOSTICS_BYTES:]
            elif stream == _STATUS:
                self._status += data
        return b""

    def write(self, data: bytes) -> None:
        with self._lock:
            if self._ended or not self._writable:
                raise BrokenPipeError
            try:
                self._socket.settimeout(_WRITE_TIMEOUT_S)
                self._stream.send_binary(_STDIN + data)
            except (OSError, websocket.WebSocketException) as error:
                self._writable = False  # half a frame may have gone out
                raise BrokenPipeError(str(error)) from error

    def close(self) -> None:
        with self._lock:
            self._ended = True
            # No wait for the server's reply: the connection may have stalled.
            with contextlib.suppress(OSError, websocket.WebSocketException):
                self._stream.settimeout(0)
                self._stream.send_close()
            self._socket.close()

    def diagnostics(self) -> str:
        """Empty unless the runtime said that the command ended: otherwise it is the connection that failed."""
        if not self._status:
            return ""
        try:
            ended = msgspec.json.decode(self._status, type=_ExitStatus).message
        except msgspec.DecodeError:
            ended = self._status.decode(errors="replace")
        ended = ended.removeprefix("command terminated with non-zero exit code: ")  # the rest says it again
        return f"{ended}\n{self._stderr.decode(errors='replace')}".strip()

    def _next_message(self) -> bytes | None:
        """None until a whole message is there. The websocket keeps the part that it has read."""
        with self._lock:
            try:
                self._socket.setblocking(False)
                opcode, data = self._stream.recv_data()
            except (BlockingIOError, ssl.SSLWantReadError):
                return None
            except (OSError, websocket.WebSocketException) as error:
                _log.debug("exec stream ended: %s", error)
                opcode = websocket.ABNF.OPCODE_CLOSE
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                self._ended = True
                return b""
            return bytes(data)
