"""The process that is checked, under the machine's Python. It answers each JSON line `[COMMAND, ARGUMENT...]`."""

import json
import os
import sys
import time

from tests.gpucheck import driver
from tests.gpucheck.profile import SPAN


class Commands:
    def __init__(self):
        self._work = self._profiler = None

    def describe(self):
        import torch

        torch.zeros(1, device="cuda")  # also makes the context that the driver's calls need
        gpu = torch.cuda.get_device_properties(0)
        return {
            "gpu": gpu.name,
            "uuid": str(getattr(gpu, "uuid", "")),
            "torch": torch.__version__,
            "cuda": torch.version.cuda,
        }

    allocate = staticmethod(driver.allocate)
    load_kernels = staticmethod(driver.load_kernels)
    look_up = staticmethod(driver.look_up)

    def prepare(self, phase):
        import torch

        from tests.gpucheck import phases

        self._work = getattr(phases, phase)()
        result = self._work()
        torch.cuda.synchronize()
        kinds = torch.profiler.ProfilerActivity
        self._profiler = torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA])
        self._profiler.start()
        return result

    def run(self):
        import torch

        start_ns = time.monotonic_ns()
        with torch.profiler.record_function(SPAN):
            result = self._work()
            torch.cuda.synchronize()
        return {"result": result, "start_ns": start_ns, "end_ns": time.monotonic_ns()}

    def finish(self, path):
        self._profiler.stop()
        self._profiler.export_chrome_trace(path)


def main():
    # PyTorch and NVIDIA's libraries print to stdout.
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)
        commands = Commands()
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            try:
                reply = {"answer": getattr(commands, name)(*arguments)}
            except Exception as error:
                reply = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
