"""A profiler trace of 1 GB, generated in the profiler's own layout, against HolisticTraceAnalysis"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bed.host import CACHE, say
from tests.bench.measure import Measure
from tests.bench.recording import run

SIZE_BYTES = 10**9
LAUNCHES_PER_STEP = 1500
HTA_BYTES_PER_BYTE = 16  # of memory, for each of the file
HTA = "HolisticTraceAnalysis==0.5.0"

_BREAKDOWN = """
import sys, time
from hta.trace_analysis import TraceAnalysis
started = time.monotonic()
row = TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False).iloc[0]
print(time.monotonic() - started, 100 - row["idle_time_pctg"])
"""
_HEADER = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "Example GPU"}], "distributedInfo": {"rank": 0}}
_KERNEL = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::Functor{}<c10::BFloat16>, std::array<char*, 3ul> >"
    "(int, at::native::Functor<c10::BFloat16>, std::array<char*, 3ul>)"
)


def _event(category, name, pid, tid, start, duration, arguments):
    head = f'"ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": {tid}'
    times = f'"ts": {start:.3f}, "dur": {duration:.3f}'
    return f'  {{\n    {head},\n    {times},\n    "args": {{\n      {arguments}\n    }}\n  }},\n'


def _launch(number, at):
    """With the operators, Python frames and flows that go with it under with_stack and record_shapes."""
    kind, ids = number % 97, f'"External id": {number}, "correlation": {number}'
    for depth in range(6):
        name = f"torch/nn/modules/layer{kind}.py({depth + 10}): forward"
        yield _event("python_function", name, 7, 7, at + depth, 38 - 6 * depth, f'"Python id": {6 * number + depth}')
    for depth, name in enumerate(("aten::linear", "aten::addmm", "aten::empty")):
        shapes = f'"External id": {number}, "Input type": ["float", "float"], "Input Dims": [[64, 1024], [1024]]'
        yield _event("cpu_op", name, 7, 7, at + 6 + depth, 16 - 6 * depth, shapes)
    yield _event("cuda_runtime", "cudaLaunchKernel", 7, 7, at + 12, 4, f'{ids}, "cbid": 211')
    shape = f'"registers per thread": 32, "shared memory": 0, "grid": [{kind + 1}, 1, 1], "block": [128, 1, 1]'
    yield _event("kernel", _KERNEL.format(kind), 0, 7, at + 18, 20, f'{ids}, "device": 0, "stream": 7, {shape}')
    for phase, pid in (("s", 7), ("f", 0)):
        yield f'  {{\n    "ph": "{phase}", "id": {number}, "pid": {pid}, "tid": 7, "ts": {at + 12:.3f},\n'
        yield '    "cat": "ac2g", "name": "ac2g"\n  },\n'


def write_trace(path, size_bytes):
    """Its GPU is busy 40% of the time."""
    with path.open("w") as file:
        file.write(json.dumps(_HEADER)[:-1] + ',\n  "traceEvents": [\n')
        step, at = 0, 1e12
        while file.tell() < size_bytes:
            file.write(
                _event("user_annotation", f"ProfilerStep#{step}", 7, 7, at, 50 * LAUNCHES_PER_STEP, '"Ev Idx": 0')
            )
            for launch in range(LAUNCHES_PER_STEP):
                file.writelines(_launch(1 + step * LAUNCHES_PER_STEP + launch, at + 40 * launch))
            step, at = step + 1, at + 50 * LAUNCHES_PER_STEP
        file.write(f'  {{"name": "Record Window End", "ph": "i", "s": "g", "pid": "", "tid": "", "ts": {at}}}\n]}}')


def hta_python():
    """In an environment of its own, since it brings pandas and much else."""
    folder = CACHE / HTA.replace("==", "-")
    if not (folder / "installed").exists():
        say(f"Installing with pip into {folder}: {HTA}")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", HTA], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def explain(path):
    output, took_s, peak_mb = run("explain", path, "-o", "json")
    return json.loads(output)["time"]["gpu_busy_pct"], took_s, peak_mb


def measures():
    python = hta_python()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "trace.json")
        write_trace(path, SIZE_BYTES)
        busy_pct, took_s, peak_mb = explain(path)
        yield Measure(
            "explain, peak memory", peak_mb, "MB", 500, f"{path.stat().st_size / 1e6:,.0f} MB in {took_s:.1f} s"
        )
        size_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // HTA_BYTES_PER_BYTE
        if size_bytes < SIZE_BYTES:
            write_trace(path, size_bytes)
            busy_pct, took_s, _ = explain(path)
        done = subprocess.run([python, "-c", _BREAKDOWN, directory], capture_output=True, text=True, check=True)
        its_s, its_busy_pct = map(float, done.stdout.split()[-2:])
        basis = f"{took_s:.1f} s against {its_s:.1f} s, for {path.stat().st_size / 1e6:,.0f} MB"
        yield Measure("explain, against HTA's load and temporal breakdown", took_s / its_s, "x", 0.33, basis)
        yield Measure("GPU busy, points apart from HTA's", abs(busy_pct - its_busy_pct), "", 2)
