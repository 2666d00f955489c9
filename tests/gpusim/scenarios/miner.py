"""Calls CUDA as a miner does: a header in, a few long kernels, a few bytes out, for ever. It computes nothing."""

import argparse
import os

import training
from sim.gpu import Gpu

HEADER_BYTES, RESULT_BYTES = 80, 16
# Name, microseconds, grid, block.
KERNELS = (("_Z14kawpow_preparePj", 500, 64, 128), ("_Z13kawpow_searchPjm", 40_000, 32768, 256))


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("miner", description=__doc__)
    parser.add_argument("--stripped", action="store_true", help="no kernel's name can be found")
    parser.add_argument("--beside-training", action="store_true", help="as a child of the training scenario")
    options = parser.parse_args(arguments)

    parent = os.getpid()
    if options.beside_training:
        running, signal_running = os.pipe()
        if os.fork():
            os.close(signal_running)
            os.read(running, 1)
            return training.main([])
    if options.stripped:
        os.environ["GPUSIM_NAMES"] = "hidden"

    gpu = Gpu()
    kernels = [gpu.kernel(*kernel) for kernel in KERNELS]
    dataset, host = gpu.allocate(5 << 30), gpu.allocate_pinned(HEADER_BYTES)
    if options.beside_training:
        os.close(signal_running)
    else:
        print("ready", flush=True)

    while parent in (os.getpid(), os.getppid()):
        gpu.upload(dataset, host, HEADER_BYTES)
        for launch in kernels:
            launch()
        gpu.download(host, dataset, RESULT_BYTES)
        gpu.synchronize()
    return None
