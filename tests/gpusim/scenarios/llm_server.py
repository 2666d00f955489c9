"""An LLM server: it takes 90% of the GPU's memory at start, and decodes by replaying a graph for each token."""

import argparse
import ctypes
import select
import socket
import threading
import time
from collections.abc import Callable

from sim.gpu import Gpu

LAYERS = 16
MEMORY_SHARE = 0.9
INPUT_BYTES, TOKEN_BYTES = 2048, 64
# Tokens in an answer, and the client's pause before its next request.
LOADS = {"busy": (200, 0.0), "light": (12, 0.35), "quiet": None}

# Name, microseconds, grid, block.
GEMM = ("nvjet_tst_128x8_64x12_4x1_v_bz_TNT", 110, 132, 384)
NORM = ("_ZN4vllm25fused_add_rms_norm_kernelIN3c108BFloat16ELi8EEEvPT_S4_PKS3_fii", 10, 8, 1024)
ATTENTION = ("_ZN4vllm25paged_attention_v1_kernelI13__nv_bfloat16Li128ELi16ELi128EEEvPT_PKS2_S5_S5_if", 140, 256, 128)
ACTIVATION = ("_ZN4vllm18act_and_mul_kernelIN3c108BFloat16EEEvPT_PKS3_i", 15, 8, 1024)
SOFTMAX = ("_ZN2at6native12_GLOBAL__N_119cunn_SoftMaxForwardILi4EfffEEvPT2_PKT0_i", 60, 8, 1024)
ARGMAX = ("_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIfNS0_9ArgMaxOpsIfEEjlLi4EEEEEvT1_", 30, 8, 512)
LAYER = (NORM, GEMM, ATTENTION, GEMM, NORM, GEMM, ACTIVATION, GEMM)


class Engine:
    def __init__(self) -> None:
        self._gpu = gpu = Gpu()
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        gpu.driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        self._cache = gpu.allocate(int(total.value * MEMORY_SHARE))
        self._inputs, self._tokens = gpu.allocate_pinned(INPUT_BYTES), gpu.allocate_pinned(TOKEN_BYTES)
        self._sampler = [gpu.kernel(*kernel) for kernel in (GEMM, SOFTMAX, ARGMAX)]
        self._graph = self._capture([gpu.kernel(*kernel) for kernel in LAYER * LAYERS])

    def step(self) -> None:
        gpu = self._gpu
        gpu.upload(self._cache, self._inputs, INPUT_BYTES)
        gpu.driver.cuGraphLaunch(self._graph, gpu.stream)
        for launch in self._sampler:
            launch()
        gpu.download(self._tokens, self._cache, TOKEN_BYTES)
        gpu.synchronize()

    def _capture(self, launches: list[Callable[[], int]]) -> int:
        driver, stream = self._gpu.driver, self._gpu.stream
        graph, executable = ctypes.c_uint64(), ctypes.c_uint64()
        driver.cuStreamBeginCapture_v2(stream, 0)
        for launch in launches:
            launch()
        driver.cuStreamEndCapture(stream, ctypes.byref(graph))
        driver.cuGraphInstantiateWithFlags(ctypes.byref(executable), graph, 0)
        return executable.value


def send_requests(address: tuple[str, int], tokens: int, pause_s: float) -> None:
    while True:
        with socket.create_connection(address) as connection:
            connection.sendall(bytes([tokens]))
            connection.recv(1)
        time.sleep(pause_s)


def serve_forever(listener: socket.socket, engine: Engine) -> None:
    while True:
        select.select([listener], [], [])
        with listener.accept()[0] as connection:
            for _ in range(sum(connection.recv(1))):
                engine.step()


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("llm-server", description=__doc__)
    parser.add_argument("load", choices=LOADS, nargs="?", default="busy")
    load = LOADS[parser.parse_args(arguments).load]

    engine = Engine()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # With no pause there are two clients, so that a request is always waiting.
        for _ in range(0 if load is None else 1 if load[1] else 2):
            threading.Thread(target=send_requests, args=(listener.getsockname(), *load), daemon=True).start()
        print("ready", flush=True)
        serve_forever(listener, engine)
