"""Data-parallel training: each rank computes on its own batch, then all-reduces its gradients.

The simulated NCCL has no peers, so each rank is told when the slowest arrives. As on a GPU, the others' collective
kernels then run, and their syncs wait, until it does.
"""

import argparse
import os
import subprocess
import sys
import threading
import time

from sim.gpu import Gpu
from sim.library import LIB, Library
from sim.session import UniqueId
from training import BACKWARD, FORWARD

LAYERS = 4
WIDTH = 6  # few long kernels keep the GPU fed on a busy machine
BATCH_BYTES = 8 << 20
GRADIENT_FLOATS = 16 << 20
FLOAT32 = 7
NCCL_TIMEOUT_S = 3600


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("data-parallel", description=__doc__)
    parser.add_argument("--processes", type=int, help="start this many ranks, each on a GPU of its own")
    parser.add_argument("--late-rank", type=int, help="the rank whose batches are late")
    parser.add_argument("--late-s", type=float, default=NCCL_TIMEOUT_S, help="by how much; default: they never come")
    options = parser.parse_args(arguments)
    if options.processes:
        launch(options.processes, [*arguments, "--processes", "0"])
    else:
        rank = int(os.environ["RANK"])
        late_s = 0 if options.late_rank is None else options.late_s
        train(rank, late_s if rank == options.late_rank else 0, 0 if rank == options.late_rank else late_s)


def launch(processes: int, arguments: list[str]) -> None:
    ranks = [
        subprocess.Popen(
            [sys.executable, sys.argv[0], "data-parallel", *arguments],
            env=os.environ | {"RANK": str(rank), "GPUSIM_GPUS": str(rank), "LAUNCHED": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for rank in range(processes)
    ]
    if all(rank.stdout.readline() for rank in ranks):
        print("ready", flush=True)
        os.wait()


def train(rank: int, load_s: float, peer_wait_s: float) -> None:
    if "LAUNCHED" in os.environ:
        threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
    gpu, nccl = Gpu(), Library(LIB / "libnccl.so.2")
    group = nccl.create("ncclCommInitRank", 2, UniqueId(), rank)
    nccl.gpusimSetPeerWait(round(peer_wait_s * 1e9))
    step = (*FORWARD * LAYERS, *BACKWARD * LAYERS)
    kernels = [gpu.kernel(name, WIDTH * duration_us, *shape) for name, duration_us, *shape in step]
    gradients, activations = gpu.allocate(4 * GRADIENT_FLOATS), gpu.allocate(16 << 30)
    batch, loss = gpu.allocate_pinned(BATCH_BYTES), gpu.allocate_pinned(4)
    print("ready", flush=True)

    while True:
        load_batch(load_s)
        gpu.upload(activations, batch, BATCH_BYTES)
        for kernel in kernels:
            kernel()
        nccl.ncclAllReduce(gradients, gradients, GRADIENT_FLOATS, FLOAT32, 0, group, gpu.stream)
        gpu.download(loss, gradients, 4)
        gpu.synchronize()


def load_batch(duration_s: float) -> None:
    if duration_s:
        time.sleep(duration_s)
