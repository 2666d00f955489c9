"""Loops a table of calls until stdin ends, each on its thread and at its time. GPU columns drive NVML alone."""

import argparse
import ctypes
import itertools
import mmap
import os
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from contextlib import suppress
from functools import cache
from pathlib import Path

from sim.gpu import Gpu
from sim.table import Row, TableError, kernel_spans_ns, lap_ns, read_table, symbol_of

LEAD_IN_NS = 50_000_000
BOOK_AHEAD_NS = 2_000_000_000
SPIN_NS = 500_000  # the player spins through shorter waits
MOST_REAL_TIME_CORES = 0.93  # above 0.95 the kernel stops real-time threads for 50 ms at a time
UNFREED_BYTES = 512  # an allocation that the table never frees would fill the GPU, lap by lap


class RecordedCall(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("start_ns", "end_ns", "function", "frees")),
        ("arguments", ctypes.c_uint64 * 11),
    )


class Translator:
    """Gives the driver's call that each of the runtime's, or its own, comes to."""

    def __init__(self, gpu: Gpu, rows: list[Row]) -> None:
        self._driver = driver = gpu.driver
        size_bytes = max(4096, *(row.size_bytes for row in rows if "Memcpy" in row.api), 0)
        self._pageable = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE)
        self._pinned, self._device = gpu.allocate_pinned(size_bytes), gpu.allocate(size_bytes)
        module = driver.create("cuModuleLoadData", b"table")
        self._kernel = cache(lambda name: driver.create("cuModuleGetFunction", module, symbol_of(name).encode()))
        self._stream = cache(lambda _: driver.create("cuStreamCreate", 1))
        self._graph = driver.create("cuGraphInstantiateWithFlags", driver.create("cuGraphCreate", 0), 0)
        self._event = driver.create("cuEventCreate", 0)
        self._last_stream: dict[str, str] = {}
        self._addresses: list[ctypes.c_uint64] = []
        self._unfreed: deque[tuple[RecordedCall, int]] = deque()

    def translate(self, row: Row) -> RecordedCall | None:
        if row.stream:
            self._last_stream[row.thread] = row.stream
        # A table gives no stream for a sync. PyTorch syncs the one that it has just used.
        symbol, *arguments = self._call(row, self._stream(self._last_stream.get(row.thread, ""))) or (None,)
        if symbol is None:
            return None
        function = ctypes.cast(getattr(self._driver.handle, symbol), ctypes.c_void_p).value
        call = RecordedCall(row.start_ns, row.end_ns, function, 0, tuple(arguments))
        if symbol == "cuMemAlloc_v2":
            self._unfreed.append((call, row.size_bytes or UNFREED_BYTES))
        elif symbol == "cuMemFree_v2" and self._unfreed:
            allocation, allocation.arguments[1] = self._unfreed.popleft()
            call.frees = allocation.arguments[0]
        return call

    def _call(self, row: Row, stream: int) -> tuple[object, ...] | None:
        name = row.api.removeprefix("cuda").removeprefix("cu")
        if name.startswith("GraphLaunch"):
            return "cuGraphLaunch", self._graph, stream
        if row.runs_kernels:
            return "cuLaunchKernel", self._kernel(row.kernel), *row.grid, *row.block, 0, stream
        if name.startswith("Memcpy"):
            return self._copy(row, stream)
        if name.startswith("Memset"):
            return "cuMemsetD8Async", self._device, 0, row.size_bytes, stream
        if "Synchronize" in name:
            waits = {"Stream": ("cuStreamSynchronize", stream), "Event": ("cuEventSynchronize", self._event)}
            return waits.get(name.partition("Synchronize")[0], ("cuCtxSynchronize",))
        if name.startswith(("Malloc", "MemAlloc")) and "Host" not in name:
            self._addresses.append(ctypes.c_uint64())
            return "cuMemAlloc_v2", ctypes.addressof(self._addresses[-1]), UNFREED_BYTES
        if name.startswith(("Free", "MemFree")) and "Host" not in name:
            return "cuMemFree_v2", 0
        return None

    def _copy(self, row: Row, stream: int) -> tuple[object, ...]:
        pageable = ctypes.addressof(ctypes.c_char.from_buffer(self._pageable))
        host, device = pageable if "Pageable" in row.copy else self._pinned, self._device
        suffix = "Async" if "Async" in row.api else ""
        if "PtoP" in row.copy or "Peer" in row.api:
            return f"cuMemcpyPeer{suffix}", device, 0, device, 0, row.size_bytes, stream
        direction = next((way for way in ("HtoD", "DtoH") if way in row.copy + row.api), "DtoD")
        ends = {"HtoD": (device, host), "DtoH": (host, device), "DtoD": (device, device)}[direction]
        return f"cuMemcpy{direction}{suffix}_v2", *ends, row.size_bytes, stream


def spinning_ns(calls: list[RecordedCall]) -> int:
    edges_ns = [edge for call in calls for edge in (call.start_ns, call.end_ns)]
    return sum(max(0, min(SPIN_NS, after - before)) for before, after in itertools.pairwise(edges_ns))


def play(gpu: Gpu, calls: list[RecordedCall], first_ns: int, period_ns: int, real_time: bool) -> None:
    """A thread that waits for a CPU has stalls that the table does not, so it takes what priority it can."""
    table = (RecordedCall * len(calls))(*calls)
    with suppress(PermissionError):
        os.nice(-20)
        if real_time:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    gpu.driver.gpusimPlay(table, len(table), first_ns, period_ns)


def end_with_input() -> None:
    while os.read(0, 4096):
        pass
    os._exit(0)


def book_kernels(gpu: Gpu, spans_ns: list[tuple[int, int]], first_ns: int, period_ns: int) -> None:
    for lap_start_ns in itertools.count(first_ns, period_ns) if spans_ns else ():
        for start_ns, end_ns in spans_ns:
            while lap_start_ns + start_ns > time.monotonic_ns() + BOOK_AHEAD_NS:
                time.sleep(0.05)
            gpu.driver.gpusimBookKernel(lap_start_ns + start_ns, lap_start_ns + end_ns)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("call-table", description=__doc__)
    parser.add_argument("table", type=Path, help="CSV, which may be compressed with gzip")
    try:
        rows = read_table(parser.parse_args(arguments).table)
    except TableError as error:
        sys.exit(f"error: {error}")

    gpu = Gpu(host_ns_per_call=0)
    translator = Translator(gpu, rows)
    by_thread, skipped = defaultdict(list), Counter()
    for row in rows:
        if call := translator.translate(row):
            by_thread[row.thread].append(call)
        else:
            skipped[row.api] += 1
    if skipped:
        print("Not played:", ", ".join(f"{count} {api!a}" for api, count in skipped.items()), file=sys.stderr)

    spans_ns, period_ns = kernel_spans_ns(rows), lap_ns(rows)
    cores = sum(map(spinning_ns, by_thread.values())) / period_ns
    real_time = cores <= MOST_REAL_TIME_CORES and len(os.sched_getaffinity(0)) > 1
    first_ns = time.monotonic_ns() + LEAD_IN_NS
    for calls in by_thread.values():
        threading.Thread(target=play, args=(gpu, calls, first_ns, period_ns, real_time), daemon=True).start()
    threading.Thread(target=end_with_input, daemon=True).start()
    print("ready", flush=True)
    book_kernels(gpu, spans_ns, first_ns, period_ns)
    threading.Event().wait()
