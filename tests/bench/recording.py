"""A ten-minute recording at 20,000 calls a second: a real trace of a simulated job, laid end to end"""

import array
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from kubectl_gpudebug.records.events import EVENT, EventBatch
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.host import HostSample
from kubectl_gpudebug.records.recording import Packer
from kubectl_gpudebug.records.stacks import StackSamples
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import TraceEnd
from tests.bench.measure import Measure
from tests.findings.scenario import trace_scenario

DURATION_S = 600
CALLS_PER_S = 20_000
_REPEATED = EventBatch | Interval | GpuSample | HostSample | StackSamples
_SEQUENCE_WORD = 10
# A child's peak memory starts at its parent's, so a small parent measures it.
_PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def later(value, by_ns, by_calls):
    if isinstance(value, EventBatch):
        packed = value.packed
        for code, word, step in (("Q", 0, by_ns), ("I", _SEQUENCE_WORD, by_calls)):
            words = array.array(code, packed)
            column = slice(word, None, EVENT.size // words.itemsize)
            words[column] = array.array(code, [number + step for number in words[column]])
            packed = words.tobytes()
        return EventBatch(packed)
    if isinstance(value, tuple):
        return tuple(later(item, by_ns, by_calls) for item in value)
    if not isinstance(value, msgspec.Struct):
        return value
    fields = {name: later(field, by_ns, by_calls) for name, field in msgspec.structs.asdict(value).items()}
    instants = {name: fields[name] + by_ns for name in ("at_ns", "start_ns", "end_ns") if fields.get(name)}
    return type(value)(**fields | instants)


def ten_minutes(records):
    ends = [at for at, record in enumerate(records) if isinstance(record, Interval)]
    first, last = ends[3], ends[-2]
    loop = [record for record in records[first + 1 : last + 1] if isinstance(record, _REPEATED)]
    loop_ns = records[last].end_ns - records[first].end_ns
    loop_calls = sum(len(record) for record in loop if isinstance(record, EventBatch))
    yield from records[: last + 1]
    for turn in itertools.count(1):
        for record in loop:
            yield (moved := later(record, turn * loop_ns, turn * loop_calls))
            if isinstance(moved, Interval) and moved.end_ns - records[ends[0]].start_ns >= DURATION_S * 1e9:
                yield TraceEnd("duration")
                return


def write_recording(path):
    """Returns the number of calls, and the seconds spent packing them."""
    records = trace_scenario(path.parent, "image-classifier", "--layers", 220, seconds=8, max_overhead_pct=100.0)
    packer, calls, packing_s = Packer(), 0, 0.0
    with path.open("wb") as file:
        for record in ten_minutes(records):
            started = time.process_time()
            file.write(packer.add(record))
            packing_s += time.process_time() - started
            calls += len(record) if isinstance(record, EventBatch) else 0
    return calls, packing_s


def run(*arguments):
    """Its output, seconds and peak megabytes."""
    started = time.monotonic()
    command = [sys.executable, "-c", _PEAK_KIB, sys.executable, "-m", "kubectl_gpudebug", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, time.monotonic() - started, int(done.stderr.split()[-1]) * 1024 / 1e6


def measures():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "long.gpudebug"
        calls, packing_s = write_recording(path)
        basis = f"{calls:,} calls"
        yield Measure("calls wanted, against those recorded", DURATION_S * CALLS_PER_S / calls, "x", 1, basis)
        yield Measure("size of the file", path.stat().st_size / 1e6, "MB")
        yield Measure("recording, as a share of one core", 100 * packing_s / DURATION_S, "%")
        output, took_s, peak_mb = run("explain", path, "-o", "json")
        summary = json.loads(output)
        basis = f"{took_s:.1f} s for {summary['duration_s']:.0f} s; {summary['verdict']}"
        yield Measure("explain, as a share of the recording's duration", 100 * took_s / DURATION_S, "%", 5, basis)
        yield Measure("explain, peak memory", peak_mb, "MB", 500)
        for format in ("html", "perfetto"):
            exported = path.with_name(format)
            _, took_s, peak_mb = run("export", path, "--format", format, "--output-file", exported)
            basis = f"{took_s:.0f} s; wrote {exported.stat().st_size / 1e6:,.1f} MB"
            yield Measure(f"export --format {format}, peak memory", peak_mb, "MB", 500, basis)
