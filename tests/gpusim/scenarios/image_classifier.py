"""Trains a convolutional network. Without workers, it decodes each batch while the GPU waits."""

import argparse
import time

from sim.gpu import Gpu
from training import ADD, ELEMENTWISE

BATCH_BYTES = 256 * 3 * 224 * 224 * 4
STEP_US = 48_000
DECODE_S, HAND_OVER_S, FORMAT_S = 0.18, 0.004, 0.0006

# Name, share of a layer's time, grid, block.
LAYER = (
    ("sm80_xmma_fprop_implicit_gemm_tf32f32_nhwckrsc_nhwc_tilesize128x128x16", 0.27, 1568, 128),
    ("_ZN5cudnn25bn_fw_tr_1C11_kernel_NCHWIffLi512EEEvPKT_PS1_", 0.1, 256, 512),
    (ELEMENTWISE.format("11ReluFunctorIfE"), 0.04, 50176, 128),
    ("sm80_xmma_dgrad_implicit_gemm_tf32f32_nhwckrsc_nhwc_tilesize128x128x16", 0.27, 1568, 128),
    ("sm80_xmma_wgrad_implicit_gemm_tf32f32_nhwckrsc_nhwc_tilesize64x256x32", 0.28, 432, 256),
    (ADD[0], 0.04, 50176, 128),
)


def load_batch(workers: int) -> None:
    ready_at = time.monotonic() + (HAND_OVER_S if workers else DECODE_S)
    while time.monotonic() < ready_at:
        pass


def log_gradient_norm(gpu: Gpu, host_address: int, device_address: int) -> None:
    gpu.download(host_address, device_address, 4)
    gpu.synchronize()
    logged_at = time.monotonic() + FORMAT_S
    while time.monotonic() < logged_at:
        pass


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("image-classifier", description=__doc__)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--layers", type=int, default=18, help="that share the GPU time of a step")
    parser.add_argument("--log-norms", action="store_true", help="read a number from the GPU after each layer")
    options = parser.parse_args(arguments)

    gpu = Gpu()
    layer = [gpu.kernel(name, share * STEP_US / options.layers, *shape) for name, share, *shape in LAYER]
    weights, activations = gpu.allocate(1 << 30), gpu.allocate(22 << 30)
    batch, number = gpu.allocate_pinned(BATCH_BYTES), gpu.allocate_pinned(4)
    print("ready", flush=True)

    while True:
        load_batch(options.workers)
        gpu.upload(activations, batch, BATCH_BYTES)
        for _ in range(options.layers):
            for launch in layer:
                launch()
            if options.log_norms:
                log_gradient_norm(gpu, number, weights)
        gpu.download(number, weights, 4)
        gpu.synchronize()
