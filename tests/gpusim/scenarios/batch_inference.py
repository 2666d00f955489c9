"""Batch inference that takes a scratch buffer for each batch, while the host prepares the next."""

import argparse
import ctypes
import itertools
import time

from sim.gpu import CudaError, Gpu

GEMM = ("ampere_sgemm_128x64_nn", 1500, 512, 128)
LAYERS = 4
PREPARE_S = 0.005
SCRATCH_BYTES = 16 << 20
OUTPUT_BYTES_PER_S = 200 << 20
ILLEGAL_ADDRESS = 700


def allocate_with_retry(gpu: Gpu, cache: list[int], size_bytes: int) -> None:
    """As a caching allocator does: blocks are kept until one more does not fit."""
    try:
        cache.append(gpu.allocate(size_bytes))
    except CudaError:
        while cache:
            gpu.driver.cuMemFree_v2(cache.pop())
        cache.append(gpu.allocate(size_bytes))


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("batch-inference", description=__doc__)
    parser.add_argument("scratch", choices=("malloc", "pool", "cache"), help="where the scratch buffer comes from")
    parser.add_argument("--weights-share", type=float, default=0.2, help="of the GPU's memory")
    parser.add_argument("--keep-outputs", action="store_true", help="never release a batch's results")
    parser.add_argument("--bad-index-at", type=int, metavar="BATCH", help="a kernel reads out of bounds")
    options = parser.parse_args(arguments)

    gpu = Gpu()
    driver, layer = gpu.driver, gpu.kernel(*GEMM)
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    gpu.allocate(int(total.value * options.weights_share))
    staging = gpu.allocate_pinned(4096)
    cache: list[int] = []
    print("ready", flush=True)

    kept_at = time.monotonic()
    for batch in itertools.count():
        if options.scratch == "malloc":
            scratch = gpu.allocate(SCRATCH_BYTES)
        elif options.scratch == "pool":
            scratch = driver.create("cuMemAllocAsync", SCRATCH_BYTES, gpu.stream)
        else:
            allocate_with_retry(gpu, cache, SCRATCH_BYTES * 16)
        if batch == options.bad_index_at:
            driver.gpusimFail(b"cuLaunchKernel", ILLEGAL_ADDRESS, 1 << 30)
        for _ in range(LAYERS):
            layer()
        if options.scratch == "malloc":
            driver.cuMemFree_v2(scratch)
        elif options.scratch == "pool":
            driver.cuMemFreeAsync(scratch, gpu.stream)
        if options.keep_outputs:
            # By the clock, so that a busy machine does not change the rate.
            since, kept_at = kept_at, time.monotonic()
            gpu.allocate(int((kept_at - since) * OUTPUT_BYTES_PER_S))
        driver.cuMemHostRegister_v2(staging, 4096, 0) if batch % 20 == 0 else driver.cuStreamQuery(gpu.stream)
        time.sleep(PREPARE_S)
        gpu.synchronize()
