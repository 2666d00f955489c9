"""A training pod of real size: ranks that each fork their loader's workers anew for every epoch.

For each line of stdin it runs a fixed job, and prints its time, its launches and how long each fork took.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time

from sim.gpu import Gpu

_KERNELS_A_STEP, _KERNEL_US, _HOST_WORK = 40, 1000, 20_000


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("loader-pod", description=__doc__)
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--gpus", type=int, help="the node's first N, for the ranks; by default they share one")
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--steps", type=int, default=80, help="in an epoch; a step takes 40 ms of the GPU")
    parser.add_argument("--load-ms", type=float, default=0, help="for which each step waits for a pool of workers")
    options = parser.parse_args(arguments)
    ranks = [start_rank(rank, options) for rank in range(options.ranks)]
    for _, replies in ranks:
        replies.readline()
    print("ready", flush=True)
    for _ in sys.stdin:
        began_s = time.monotonic()
        for commands, _ in ranks:
            print(file=commands, flush=True)
        fork_ms = [each for _, replies in ranks for each in json.loads(replies.readline())]
        steps = options.epochs * options.steps + options.epochs  # a rank's, with each epoch's first
        result = {"elapsed_s": time.monotonic() - began_s, "launches": steps * _KERNELS_A_STEP, "fork_ms": fork_ms}
        print(json.dumps(result), flush=True)


def start_rank(rank: int, options: argparse.Namespace) -> tuple:
    """Forked before CUDA is initialised, as under torch.multiprocessing."""
    commands, replies = os.pipe(), os.pipe()
    if os.fork():
        os.close(commands[0])
        os.close(replies[1])
        return os.fdopen(commands[1], "w"), os.fdopen(replies[0])
    try:
        os.close(commands[1])
        if options.gpus:
            os.environ["GPUSIM_GPUS"] = str(rank % options.gpus)
        gpu, out = Gpu(), os.fdopen(replies[1], "w")
        launch = gpu.kernel("gemm", _KERNEL_US)

        def step() -> None:
            sum(range(_HOST_WORK))
            for _ in range(_KERNELS_A_STEP):
                launch()
            gpu.synchronize()

        print(file=out, flush=True)
        for _ in os.fdopen(commands[0]):
            time.sleep(0.05 * rank)  # ranks drift apart, and two cores would otherwise time their queue
            run = starved_epoch if options.load_ms else epoch
            fork_ms = [each for _ in range(options.epochs) for each in run(step, options)]
            print(json.dumps(fork_ms), file=out, flush=True)
    finally:
        os._exit(0)


def load_sample(duration_ms: float) -> None:
    sum(range(_HOST_WORK))
    time.sleep(duration_ms / 1000)


def starved_epoch(step, options: argparse.Namespace) -> list[float]:
    with multiprocessing.get_context("fork").Pool(options.workers) as pool:
        for _ in range(options.steps + 1):
            pool.map(load_sample, [options.load_ms] * 4, chunksize=1)
            step()
        # Workers inherit run.py's handler, so one that is about to block can miss the pool's SIGTERM.
        pool.close()
        pool.join()
    return []


def epoch(step, options: argparse.Namespace) -> list[float]:
    work, fork_ms, workers = os.pipe(), [], []
    for _ in range(options.workers):
        began_s = time.perf_counter()
        if not (pid := os.fork()):
            os.close(work[1])
            while os.read(work[0], 1):
                sum(range(_HOST_WORK))
            os._exit(0)
        fork_ms.append(1000 * (time.perf_counter() - began_s))
        workers.append(pid)
    for _ in range(options.steps + 1):
        os.write(work[1], b"b")
        step()
    for end in work:
        os.close(end)
    for pid in workers:
        os.waitpid(pid, 0)
    return fork_ms
