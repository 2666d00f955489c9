"""A notebook cell that multiplies two large matrices over and over, and reads the sum of each product."""

import argparse
import os

from sim.gpu import Gpu
from training import LOSS

GEMM = ("ampere_sgemm_128x128_nn", 40_000, 16384, 256)
SUM = LOSS


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("matmul-notebook", description=__doc__)
    parser.add_argument("--unnamed", action="store_true", help="no kernel's name can be found")
    parser.add_argument("--no-reads", action="store_true", help="only wait for each product, as a benchmark does")
    options = parser.parse_args(arguments)
    if options.unnamed:
        os.environ["GPUSIM_NAMES"] = "hidden"

    gpu = Gpu()
    multiply, add_up = gpu.kernel(*GEMM), gpu.kernel(*SUM)
    matrices, total = gpu.allocate(3 << 30), gpu.allocate_pinned(4)
    print("ready", flush=True)

    while True:
        multiply()
        if not options.no_reads:
            add_up()
            gpu.download(total, matrices, 4)
        gpu.synchronize()
