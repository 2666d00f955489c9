"""The exec channel against a peer that sends frames byte by byte, stalls or vanishes."""

import json
import socket

import pytest
import websocket

from kubectl_gpudebug.cluster.attach import exec_stream


@pytest.fixture
def ends():
    ours, peer = socket.socketpair()
    stream = websocket.WebSocket()
    stream.sock = ours
    channel = exec_stream.ExecChannel(stream)
    with peer:
        yield channel, peer
    channel.close()


def frame(payload, opcode=websocket.ABNF.OPCODE_BINARY):
    return websocket.ABNF(fin=1, opcode=opcode, mask_value=0, data=payload).format()


def test_a_frame_that_arrives_in_pieces_survives_timeouts(ends):
    channel, peer = ends
    payload = bytes(range(256))
    *early, last = frame(b"\1" + payload)
    for byte in early:
        peer.sendall(bytes([byte]))
        assert channel.read(0) is None
    peer.sendall(bytes([last]))
    assert channel.read(5) == payload


def test_empty_messages_and_pings_are_not_the_end(ends):
    channel, peer = ends
    peer.sendall(frame(b"\1") + frame(b"") + frame(b"", websocket.ABNF.OPCODE_PING) + frame(b"\1data"))
    assert channel.read(5) == b"data"


def test_an_exit_is_reported_with_the_end_of_stderr(ends):
    channel, peer = ends
    status = json.dumps({"status": "Failure", "message": "exit code 137"}).encode()
    peer.sendall(frame(b"\2" + b"x" * 5000) + frame(b"\2last words") + frame(b"\3" + status))
    peer.close()
    assert channel.read(5) == b""
    assert channel.diagnostics().startswith("exit code 137\n")
    assert channel.diagnostics().endswith("last words")
    assert len(channel.diagnostics()) < 3000


def test_a_cut_connection_is_not_blamed_on_the_agent(ends):
    channel, peer = ends
    peer.sendall(frame(b"\2a warning") + frame(b"\1cut short")[:5])
    peer.close()
    assert channel.read(5) == b""
    assert channel.diagnostics() == ""
    with pytest.raises(BrokenPipeError):
        channel.write(b"x")


def test_a_write_to_a_stalled_peer_gives_up_and_reading_goes_on(ends, monkeypatch):
    channel, peer = ends
    monkeypatch.setattr(exec_stream, "_WRITE_TIMEOUT_S", 0.05)
    with pytest.raises(BrokenPipeError):
        channel.write(bytes(4 << 20))
    peer.sendall(frame(b"\1data"))
    assert channel.read(5) == b"data"
