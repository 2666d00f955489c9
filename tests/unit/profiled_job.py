"""A job on a GPU with a queue, as the trace that PyTorch's profiler would write of it. Times are in microseconds."""

import contextlib
import gzip
import json

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.profiles.source import open_profile

START_US = 1_700_000_000_000_000
CALL_US = 5
GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n"
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int)"
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


class Profiled:
    """Runs `step(job)` `steps` times. `job.step` counts them."""

    def __init__(self, step=None, steps=4, rank=None, world_size=None, pid=7, marked=True):
        self.events, self.now, self.pid = [], 0, pid
        self.header = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "Example GPU"}]}
        if rank is not None:
            self.header["distributedInfo"] = {"backend": "nccl", "rank": rank, "world_size": world_size}
        self._done = {}
        for self.step in range(steps if step else 0):
            with self.span(f"ProfilerStep#{self.step}") if marked else contextlib.nullcontext():
                step(self)

    def add(self, category, name, start, duration, tid=None, **arguments):
        on_gpu = "device" in arguments
        ids = {"pid": arguments["device"] if on_gpu else self.pid, "tid": arguments.get("stream", tid or self.pid)}
        times = {"ts": START_US + start, "dur": duration}
        self.events.append({"ph": "X", "cat": category, "name": name} | ids | times | {"args": arguments})

    @contextlib.contextmanager
    def span(self, name, category="user_annotation"):
        start = self.now
        yield
        self.add(category, name, start, self.now - start)

    @contextlib.contextmanager
    def python(self, *frames):
        with contextlib.ExitStack() as stack:
            for frame in frames:
                stack.enter_context(self.span(frame, "python_function"))
                self.work(1)
            yield

    def work(self, us):
        self.now += us

    def call(self, name, us=CALL_US, category="cuda_runtime", tid=None):
        correlation = len(self.events) + 1
        self.add(category, name, self.now, us, tid, correlation=correlation)
        self.now += us
        return correlation

    def queue(self, category, name, us, correlation, stream=7, device=0, **arguments):
        start = max(self.now, self._done.get((device, stream), 0))
        self._done[device, stream] = start + us
        self.add(category, name, start, us, correlation=correlation, device=device, stream=stream, **arguments)

    def launch(self, us, count=1, name=GEMM, pause=0, call_us=CALL_US, api="cudaLaunchKernel", **where):
        for _ in range(count):
            self.queue("kernel", name, us, self.call(api, call_us), grid=[132, 1, 1], block=[256, 1, 1], **where)
            self.work(pause)

    def graph(self, us, kernels):
        correlation = self.call("cudaGraphLaunch")
        for _ in range(kernels):
            self.queue("kernel", GEMM, us, correlation, grid=[132, 1, 1], block=[256, 1, 1])

    def copy(self, size_bytes, us, route="HtoD (Pinned -> Device)"):
        self.queue("gpu_memcpy", f"Memcpy {route}", us, self.call("cudaMemcpyAsync"), bytes=size_bytes)

    def sync(self):
        self.call("cudaDeviceSynchronize", max(1, *(done - self.now for done in self._done.values()), 1))

    def text(self, **options):
        return json.dumps(self.header | {"traceEvents": self.events, "traceName": "trace.json"}, **options)

    def save(self, path):
        content = self.text().encode()
        path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
        return path


def training(load_us=0, kernels=20, kernel_us=1000, pause=0):
    def step(job):
        with job.span(LOADER):
            job.work(load_us)
        job.copy(20_000_000, 100)
        job.launch(kernel_us, kernels, pause=pause)
        job.sync()

    return step


def read(path):
    return summarize(open_profile(path, lambda warning: None))
