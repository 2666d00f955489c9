"""The PyTorch work. Each phase sets itself up and returns the function to observe, which returns plain data.

That function runs once beforehand, so the tracer attaches after every kernel was loaded, as it does in production.
"""

import csv
import shutil
import subprocess
import time

import torch

from tests.gpucheck import driver

STEPS = 100
SMI_FIELDS = (
    *("uuid", "name", "driver_version", "memory.total", "enforced.power.limit", "clocks.max.sm"),
    *("memory.used", "power.draw", "temperature.gpu", "clocks.sm", "clocks.mem"),
)
_LOAD_S = 6.0


def _stepping(step):
    """Spread over two seconds, so that some steps fall outside the tracer's first look at the runtime."""

    def run():
        for _ in range(STEPS):
            result = step()
            time.sleep(0.02)
        return result

    return run


def eager():
    x = torch.randn(256, 1024, device="cuda")

    def step():
        y = torch.nn.functional.layer_norm(torch.nn.functional.gelu(x * 2 + 1), (1024,))
        return torch.cat([y.softmax(1), y.relu()]).square().sum().item().hex()

    return _stepping(step)


def libraries():
    layers = torch.nn.Conv2d(16, 32, 3), torch.nn.BatchNorm2d(32), torch.nn.Flatten(), torch.nn.Linear(32 * 30 * 30, 64)
    model, x = torch.nn.Sequential(*layers).cuda(), torch.randn(32, 16, 32, 32, device="cuda")
    half = torch.randn(2048, 2048, device="cuda", dtype=torch.float16)

    def step():
        model(x).sum().backward()
        torch.mm(half, half)

    return _stepping(step)


def triton():
    x = torch.randn(256, 1024, device="cuda")
    compiled = torch.compile(lambda x: (x.sin() * 2).softmax(1))

    def step():
        compiled(x)

    return _stepping(step)


def copies():
    size = 1 << 20
    device, other = (torch.zeros(size, dtype=torch.uint8, device="cuda") for _ in range(2))
    pinned, pageable = torch.zeros(size, dtype=torch.uint8).pin_memory(), torch.zeros(size, dtype=torch.uint8)
    routes = (device, pinned), (device, pageable), (pinned, device), (pageable, device), (other, device)
    event = torch.cuda.Event()

    def step():
        # A size for each route, so that no two mistakes cancel out.
        for shift, (destination, source) in enumerate(routes):
            destination[: size >> shift].copy_(source[: size >> shift])
            driver.copy_unified(destination.data_ptr(), source.data_ptr(), 1024 << shift)
        event.record()
        event.synchronize()
        torch.cuda.synchronize()

    return _stepping(step)


def graphs():
    x = torch.randn(1024, device="cuda")

    def run():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.mul_(0.5).add_(1).tanh_()
        for _ in range(STEPS):
            graph.replay()
        torch.cuda.synchronize()

    return run


def collectives():
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    x = torch.ones(1000, device="cuda", dtype=torch.float16)

    def run():
        for _ in range(STEPS):
            torch.distributed.all_reduce(x)
        return {"count": STEPS, "bytes": STEPS * x.numel() * x.element_size()}

    return run


def out_of_memory():
    too_many_bytes = 2 * torch.cuda.get_device_properties(0).total_memory

    def run():
        try:
            torch.empty(too_many_bytes, dtype=torch.uint8, device="cuda")
        except torch.cuda.OutOfMemoryError:
            return
        raise RuntimeError("an allocation of twice the GPU's memory succeeded")

    return run


def half_busy():
    x = torch.randn(4096, 4096, device="cuda")
    query = ["nvidia-smi", f"--query-gpu={','.join(SMI_FIELDS)}", "--format=csv,noheader,nounits"]

    def load(duration_s):
        end = time.monotonic() + duration_s
        while (start := time.monotonic()) < end:
            torch.mm(x, x)
            torch.cuda.synchronize()
            time.sleep(time.monotonic() - start)

    def run():
        load(_LOAD_S / 2)
        smi = subprocess.Popen(query, stdout=subprocess.PIPE, text=True) if shutil.which(query[0]) else None
        load(_LOAD_S / 2)
        rows = csv.DictReader(smi.communicate()[0].splitlines() if smi else [], SMI_FIELDS, skipinitialspace=True)
        return {"smi": list(rows), "reserved_bytes": torch.cuda.memory_reserved()}

    return run


def upload():
    pinned = torch.zeros(256 << 20, dtype=torch.uint8).pin_memory()
    device = pinned.cuda()

    def run():
        end = time.monotonic() + _LOAD_S
        while time.monotonic() < end:
            device.copy_(pinned)

    return run
