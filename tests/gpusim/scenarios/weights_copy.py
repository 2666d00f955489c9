"""A training loop that, on SIGUSR1, copies its weights off the GPU and writes them to a file or a loopback socket."""

import argparse
import os
import signal
import socket
import threading
from collections.abc import Callable

from sim.gpu import Gpu
from training import BACKWARD, FORWARD

CHUNK_BYTES, CHUNKS = 4 << 20, 32
STEP_US = 40_000


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("weights-copy", description=__doc__)
    destination = parser.add_mutually_exclusive_group(required=True)
    destination.add_argument("--checkpoint", metavar="FILE")
    destination.add_argument("--upload", action="store_true", help="to a listener of its own, which discards them")
    options = parser.parse_args(arguments)
    write = _uploader() if options.upload else _writer(options.checkpoint)

    gpu = Gpu()
    layers = (*FORWARD, *BACKWARD)
    step = [gpu.kernel(name, STEP_US / len(layers), grid, block) for name, _, grid, block in layers]
    weights, host = gpu.allocate(CHUNK_BYTES * CHUNKS), gpu.allocate_pinned(CHUNK_BYTES)
    requests = []
    signal.signal(signal.SIGUSR1, lambda *_: requests.append(True))
    print("ready", flush=True)

    while True:
        for launch in step:
            launch()
        gpu.download(host, weights, 4)
        gpu.synchronize()
        if requests:
            requests.clear()
            for chunk in range(CHUNKS):
                gpu.download(host, weights + chunk * CHUNK_BYTES, CHUNK_BYTES)
                gpu.synchronize()
                write(bytes(CHUNK_BYTES))
            print("{}", flush=True)


def _writer(path: str) -> Callable[[bytes], object]:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    return lambda data: os.write(descriptor, data)


def _uploader() -> Callable[[bytes], object]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sender = socket.create_connection(listener.getsockname())
        receiver, _ = listener.accept()

    def discard() -> None:
        while receiver.recv(1 << 20):
            pass

    threading.Thread(target=discard, daemon=True).start()
    return sender.sendall
