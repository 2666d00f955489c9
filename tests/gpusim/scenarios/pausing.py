"""A job that takes a few steps, and then does one thing that gives the GPU no more work."""

import argparse
import code
import os
import queue
import socket
import subprocess
import sys
import tempfile
import time

from sim.gpu import Gpu

HOUR_US = 3600e6
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"


def wait_for_peer(gpu: Gpu) -> None:
    gpu.kernel(ALL_REDUCE, HOUR_US, 8, 512)()
    gpu.synchronize()


def wait_for_loader(_: Gpu) -> None:
    queue.Queue().get()


def write_weights(_: Gpu) -> None:
    with tempfile.TemporaryFile(dir="/var/tmp", buffering=0) as file:
        while True:
            os.pwrite(file.fileno(), bytes(1 << 20), 0)
            os.fsync(file.fileno())
            time.sleep(0.05)


def build_extension(_: Gpu) -> None:
    """The compiler is a loop under the name of NVIDIA's, which ends with its parent."""
    loop = f"import os\nopen('/proc/self/comm', 'w').write('cicc')\nwhile os.getppid() == {os.getpid()}: pass"
    subprocess.run([sys.executable, "-c", loop], check=True)


def wait_for_user(_: Gpu) -> None:
    code.interact("", lambda _: sys.stdin.readline())


def sleep(_: Gpu) -> None:
    time.sleep(HOUR_US / 1e6)


ACTIONS = {
    "peer": wait_for_peer,
    "loader": wait_for_loader,
    "checkpoint": write_weights,
    "compile": build_extension,
    "prompt": wait_for_user,
    "sleep": sleep,
}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("pausing", description=__doc__)
    parser.add_argument("action", choices=ACTIONS)
    action = ACTIONS[parser.parse_args(arguments).action]

    gpu = Gpu()
    gpu.allocate(8 << 30)
    step = gpu.kernel("ampere_sgemm_128x64_tn", 2000)
    for _ in range(5):
        step()
        gpu.synchronize()
    # As a training job does, for its dashboard.
    with socket.create_server(("127.0.0.1", 0)):
        print("ready", flush=True)
        action(gpu)
