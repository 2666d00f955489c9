"""Builds the records of a trace, for tests of the analysis and the views."""

import threading

from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.events import DIRECTIONS, EVENT, Event, EventBatch
from kubectl_gpudebug.records.gpu import Gpu, GpuProcess, GpuSample
from kubectl_gpudebug.records.totals import (
    CallTotals,
    CopyTotals,
    ErrorTotals,
    Interval,
    KernelTotals,
    ProcessTotals,
    bucket_bounds_ns,
)
from kubectl_gpudebug.records.trace import BlindSpot, KernelName, Process, Target, TraceEnd, TraceStart

SECOND = 1_000_000_000
HALF = SECOND // 2
EPOCH = 100 * SECOND
APIS = (
    Api("cuLaunchKernel", "launch", "driver"),
    Api("cuMemcpyHtoDAsync", "copy", "driver"),
    Api("cuMemcpyDtoHAsync", "copy", "driver"),
    Api("cuStreamSynchronize", "sync", "driver"),
    Api("cuMemAlloc", "alloc", "driver"),
)
LAUNCH, UPLOAD, DOWNLOAD, SYNC, ALLOC = range(len(APIS))
TARGET = Target(namespace="ml", pod="trainer-0", container="train", node="node-a")
OUT_OF_MEMORY = ErrorTotals(ALLOC, 2, "CUDA_ERROR_OUT_OF_MEMORY", 1)
GELU = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::GeluBackwardCUDAKernelImpl(at::TensorIteratorBase&, "
    "at::native::GeluType)::{lambda()#1}::operator()() const::{lambda(float, float)#1}, std::array<char*, 3ul> >(int)"
)
KERNELS = (GELU, "example_gemm_128x64_tn", "void demo::layer_norm<float, 4>(float*, int)", "adam_step(float*)")
HOSTILE = "[bold red]x[/] [/nope] [@click=app.quit]y \x1b]0;owned\x07\x1b[2J\x9b31m\u202e\r\n\x7f:smile:"


def start(attach_method="multi", return_probes=True):
    return TraceStart(EPOCH, 1_700_000_000 * SECOND, "0.1.0", "6.12.0", "x86_64", attach_method, return_probes, APIS)


def process(id=1, command="python train.py", **fields):
    return Process(id, fields.pop("pid", 40 + id), EPOCH, command, **fields)


def name(handle, text, process=1, named=True):
    return KernelName(process, handle, text, named, "symbol")


def totals(process=1, traced_ns=HALF, present_ns=HALF, **tables):
    return ProcessTotals(process, traced_ns, present_ns, **{key: tuple(rows) for key, rows in tables.items()})


def interval(number, *processes, **fields):
    return Interval(EPOCH + number * HALF, EPOCH + (number + 1) * HALF, processes, **fields)


def timed(api, *counts_and_durations_ns, **fields):
    histogram = tuple((_bucket(duration_ns), count) for count, duration_ns in counts_and_durations_ns)
    total_ns = sum(count * duration_ns for count, duration_ns in counts_and_durations_ns)
    return CallTotals(api, sum(count for _, count in histogram), total_ns, histogram, **fields)


def launches(process=1, traced_ns=HALF, **counts_by_handle):
    """`h7=3` is three launches of handle 7."""
    kernels = [KernelTotals(int(handle[1:]), count) for handle, count in counts_by_handle.items()]
    calls = [timed(LAUNCH, (sum(counts_by_handle.values()), 4000))]
    return totals(process, traced_ns, calls=calls, kernels=kernels)


def event(api=LAUNCH, direction="unknown", **fields):
    usual = {"start_ns": EPOCH, "duration_ns": 4000, "tid": 41, "process": 1}
    usual |= dict.fromkeys(("grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z"), 1)
    chosen = {"api": api, "direction": DIRECTIONS.index(direction)} | fields
    return Event(**dict.fromkeys(Event._fields, 0) | usual | chosen)


def batch(*events):
    return EventBatch(b"".join(EVENT.pack(*event) for event in events))


def training(intervals=20, gpus=1, processes=1, text=None):
    """A steady job, without its `TraceEnd`. `text` stands in for every string that a target controls."""
    ids = range(1, processes + 1)
    yield Target(text, text, None, text, text) if text else TARGET
    for index in range(gpus):
        yield Gpu(f"GPU-{index}{text or ''}", text or "Example GPU 80GB", index, "595.1", 80 << 30, 700.0, 1980)
    for id in ids:
        yield process(id, text or "python train.py --batch-size 64", rank=id - 1 if processes > 1 else None)
    yield start()
    yield BlindSpot("graphs", text or "Kernels inside a CUDA graph are not seen one by one.")
    for id in ids:
        yield from (name(handle, text or kernel, id) for handle, kernel in enumerate(KERNELS, 1))
        yield name(5, text or "libcublas.so.12", id, named=False)
    for number in range(intervals):
        yield batch(*_step_events(EPOCH + number * HALF))
        for index in range(gpus):
            busy = 85 - (number * 7 + index * 13) % 23 - (45 if number % 9 == 5 else 0)
            users = tuple(GpuProcess(40 + id, 30 << 30) for id in ids if (id - 1) % gpus == index)
            reasons = (text,) if text else ()
            readings = (busy, 31 << 30, 200.0 + 4 * busy, 61.0, 1980, 2619, reasons, 2 << 20, 380 << 20, users)
            yield GpuSample(f"GPU-{index}{text or ''}", EPOCH + number * HALF, *readings)
        errors = [ErrorTotals(ALLOC, 2, text, 1) if text else OUT_OF_MEMORY] if number == 1 else []
        yield interval(number, *(_step_totals(id, errors) for id in ids), overhead_pct=0.8)


class Source:
    """Gives its records. Without a `TraceEnd` among them, it then waits to be stopped, as a session does."""

    def __init__(self, records, obeys_stop=True):
        self._records = records
        self._obeys_stop = obeys_stop
        self.stops = 0
        self.drained = threading.Event()
        self.ended = threading.Event()

    def __iter__(self):
        for record in self._records:
            yield record
            if isinstance(record, TraceEnd):
                return
        self.drained.set()
        self.ended.wait(60)
        yield TraceEnd("stopped")

    def stop(self):
        self.stops += 1
        if self._obeys_stop:
            self.ended.set()


def finished(records, reason="duration", detail=""):
    return Source([*records, TraceEnd(reason, detail)])


def _bucket(duration_ns):
    return next(bucket for bucket in range(512) if duration_ns < bucket_bounds_ns(bucket)[1])


def _step_events(at_ns):
    stream = 0x55D0C0DE00
    yield event(UPLOAD, "HtoD", start_ns=at_ns, subject=19 << 20, duration_ns=1_900_000, stream=stream)
    for step in range(10):
        shape = {"grid_x": 64 << step % 4, "grid_y": 1 + step % 2, "block_x": 128}
        yield event(start_ns=at_ns + 2_000_000 + step * 50_000, subject=1 + step % 5, stream=stream, **shape)
    yield event(DOWNLOAD, "DtoH", start_ns=at_ns + 3_000_000, subject=4, duration_ns=11_000, stream=stream)
    yield event(SYNC, start_ns=at_ns + 3_100_000, duration_ns=21_000_000, stream=stream)


def _step_totals(id, errors):
    calls = [
        timed(LAUNCH, (2900, 4000), (100, 19_000)),
        timed(UPLOAD, (10, 1_900_000), size_bytes=190 << 20),
        timed(DOWNLOAD, (10, 11_000), size_bytes=40),
        timed(SYNC, (20, 21_000_000)),
        *([timed(ALLOC, (1, 90_000))] if errors else []),
    ]
    kernels = [KernelTotals(handle, count) for handle, count in enumerate((1200, 900, 500, 300, 100), 1)]
    copies = [CopyTotals("HtoD", 10, 190 << 20, host_memory="pageable"), CopyTotals("DtoH", 10, 40, 0, True, "pinned")]
    return totals(id, calls=calls, kernels=kernels, copies=copies, errors=errors)
