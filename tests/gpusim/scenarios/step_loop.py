"""A training loop whose parts take as long as its arguments say: load a batch, copy it, launch kernels, read a loss."""

import argparse
import ctypes
import mmap
import socket
import time

from sim.gpu import Gpu

KERNELS = (
    "ampere_sgemm_128x64_tn",
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_",
    "_ZN5cudnn24bn_fw_tr_1C11_kernel_NCHWIffiLi512ELb1ELi1ELb1EEEv17cudnnTensorStructPKT_",
)
LOSS = "_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIfNS0_7MeanOpsIffffEEjfLi4EEEEEvT1_"


def load_batch(duration_ms: float) -> None:
    time.sleep(duration_ms / 1000)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("step-loop", description=__doc__)
    parser.add_argument("--load-ms", type=float, default=0)
    parser.add_argument("--copy-mb", type=int, default=16, help="for each step")
    parser.add_argument("--source", choices=("pinned", "pageable", "registered", "peer"), default="pinned")
    parser.add_argument("--kernels", type=int, default=60, help="in each step")
    parser.add_argument("--kernel-us", type=float, default=1000)
    parser.add_argument("--dispatch-us", type=float, default=0, help="the framework's time before each launch")
    parser.add_argument("--read-every", type=int, default=0, help="also read a value after this many kernels")
    parser.add_argument("--prefetch", action="store_true", help="load while the GPU works on the step before")
    parser.add_argument("--listen", action="store_true", help="on a port, as for a dashboard")
    options = parser.parse_args(arguments)

    gpu = Gpu()
    size_bytes = max(1, options.copy_mb << 20)
    kernels = [gpu.kernel(name, options.kernel_us) for name in KERNELS]
    reduce_loss = gpu.kernel(LOSS, 10, grid=1)
    inputs, loss = gpu.allocate(size_bytes), gpu.allocate_pinned(4)
    pageable = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE)
    batch = {
        "pinned": lambda: gpu.allocate_pinned(size_bytes),
        "pageable": lambda: ctypes.addressof(ctypes.c_char.from_buffer(pageable)),
        "registered": lambda: ctypes.addressof(ctypes.c_char.from_buffer(pageable)),
        "peer": lambda: gpu.allocate(size_bytes),
    }[options.source]()
    if options.source == "registered":
        gpu.driver.cuMemHostRegister_v2(batch, size_bytes, 0)

    def read_loss() -> None:
        gpu.download(loss, inputs, 4)
        gpu.synchronize()

    if options.listen:
        socket.create_server(("127.0.0.1", 0)).detach()
    print("ready", flush=True)
    while True:
        if options.load_ms and not options.prefetch:
            load_batch(options.load_ms)
        if options.source == "peer":
            gpu.driver.cuMemcpyPeerAsync(inputs, 0, batch, 0, size_bytes, gpu.stream)
        elif options.copy_mb:
            gpu.upload(inputs, batch, size_bytes)
        for number in range(1, options.kernels + 1):
            if options.dispatch_us:
                time.sleep(options.dispatch_us / 1e6)
            kernels[number % len(kernels)]()
            if options.read_every and number % options.read_every == 0:
                read_loss()
        reduce_loss()
        if options.prefetch:
            load_batch(options.load_ms)
        read_loss()
