"""A job that prepares each batch on the CPU while the GPU works on the one before."""

import argparse
import time

from sim.gpu import Gpu

BATCH_BYTES = 1 << 20
KERNELS = 4


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("augmenting", description=__doc__)
    parser.add_argument("--cpu-ms", type=float, default=9.0, help="the CPU time of a step")
    parser.add_argument("--gpu-ms", type=float, default=20.0, help="the GPU time of a step")
    parser.add_argument("--wait-ms", type=float, default=0.0, help="a wait between steps that needs no CPU")
    options = parser.parse_args(arguments)

    gpu = Gpu()
    launch = gpu.kernel("sm80_xmma_fprop_implicit_gemm_tf32f32_nhwc", options.gpu_ms * 1000 / KERNELS)
    inputs, batch = gpu.allocate(1 << 30), gpu.allocate_pinned(BATCH_BYTES)
    print("ready", flush=True)

    while True:
        prepared_at = time.thread_time() + options.cpu_ms / 1000
        gpu.upload(inputs, batch, BATCH_BYTES)
        for _ in range(KERNELS):
            launch()
        while time.thread_time() < prepared_at:
            pass
        gpu.synchronize()
        time.sleep(options.wait_ms / 1000)
