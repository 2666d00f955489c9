"""A plain socket whose bytes travel over TLS, for an https:// proxy.

The ssl module cannot wrap a socket twice, and the exec stream needs a real one to wait on, so a thread does the rest.
"""

import asyncio
import contextlib
import socket
import ssl
import threading


def relayed(address: tuple[str, int], tls: ssl.SSLContext, timeout_s: float) -> socket.socket:
    outer = socket.create_connection(address, timeout_s)
    ours, theirs = socket.socketpair()
    ours.settimeout(timeout_s)
    loop = asyncio.new_event_loop()
    opening = asyncio.open_connection(sock=outer, ssl=tls, server_hostname=address[0], ssl_handshake_timeout=timeout_s)
    try:
        far = loop.run_until_complete(opening)
    except BaseException:
        for each in (loop, outer, ours, theirs):
            each.close()
        raise

    def run() -> None:
        with contextlib.closing(loop):
            loop.run_until_complete(_relay(theirs, *far))

    threading.Thread(target=run, name="tls-relay", daemon=True).start()
    return ours


async def _relay(near: socket.socket, far_reader: asyncio.StreamReader, far_writer: asyncio.StreamWriter) -> None:
    near_reader, near_writer = await asyncio.open_connection(sock=near)
    await asyncio.gather(_copy(near_reader, far_writer), _copy(far_reader, near_writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
    writer.close()
    with contextlib.suppress(OSError):
        await writer.wait_closed()
