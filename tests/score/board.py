"""Scores the live estimator: it gets each trace's calls and utilisation, and is set against the measured split."""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.profiles.process_records import LoadedProfile
from kubectl_gpudebug.profiles.source import ProfileSource
from kubectl_gpudebug.text.safe import printable
from tests.gpusim.scenarios.sim.table import TableError, read_table
from tests.score.as_live import live_records

MOST_ERROR_PCT = 3.0

_TABLES, _TRACES = (".csv", ".csv.gz"), (".json", ".json.gz")


class Score(NamedTuple):
    measured: Summary
    live: Summary

    @property
    def error_pct(self):
        return self.live.time.host_stall_pct - self.measured.time.host_stall_pct

    @property
    def steady(self):
        return self.measured.warm_up is None


def score(path):
    """Or why the file cannot be scored."""
    try:
        with tempfile.TemporaryDirectory() as directory:
            rank = LoadedProfile(
                _as_trace(path, Path(directory, "table.json")) if path.name.endswith(_TABLES) else path
            )
    except (GpuDebugError, TableError) as error:
        return str(error)
    return Score(summarize(ProfileSource(path, [rank])), summarize(live_records(rank)))


def _as_trace(table, path):
    events = []
    for correlation, row in enumerate(read_table(table), 1):
        arguments = {"correlation": correlation, "bytes": row.size_bytes, "grid": row.grid, "block": row.block}
        arguments["stream"] = int(row.stream) if row.stream.isdecimal() else 0
        call = {"pid": 1, "tid": row.thread, "ts": row.start_ns / 1000, "dur": (row.end_ns - row.start_ns) / 1000}
        events.append(call | {"cat": "cuda_runtime", "name": row.api, "args": arguments})
        if row.on_gpu_ns:
            category = "kernel" if row.runs_kernels else "gpu_memcpy" if "Memcpy" in row.api else "gpu_memset"
            name = row.kernel if row.runs_kernels else f"Memcpy {row.copy}"
            times = {"ts": row.on_gpu_ns[0] / 1000, "dur": row.on_gpu_ns[2] / 1000}
            events.append(times | {"cat": category, "name": name, "args": arguments})
    path.write_text(json.dumps({"traceEvents": events}))
    return path


def _verdict(summary):
    return next((finding.id for finding in summary.findings if finding.severity != "info"), summary.verdict)


def main():
    parser = argparse.ArgumentParser("make score DIR=FOLDER", description=__doc__)
    parser.add_argument("folder", help="searched, with the folders in it, for profiler traces and call tables")
    folder = parser.parse_args().folder
    paths = sorted(path for path in Path(folder).expanduser().rglob("*") if path.name.endswith(_TABLES + _TRACES))
    if not folder or not paths:
        return f"error: {folder or 'DIR'} holds no .json, .json.gz, .csv or .csv.gz file: make score DIR=FOLDER"
    print(f"{'':42}{'BUSY':>6}{'STALL':>7}{'ESTIMATE':>10}{'ERROR':>7}  {'MEASURED VERDICT':18}LIVE VERDICT")
    steady = []
    with ProcessPoolExecutor() as pool:
        for path, each in zip(paths, pool.map(score, paths), strict=True):
            name = printable(str(path.relative_to(Path(folder).expanduser())))[-41:]
            if isinstance(each, str):
                print(f"{name:42}not scored: {printable(each)}")
                continue
            time, off = each.measured.time, abs(each.error_pct) > MOST_ERROR_PCT
            note = "MISSED" * off if each.steady else "holds warm-up"
            figures = f"{time.gpu_busy_pct:6.1f}{time.host_stall_pct:7.1f}{each.live.time.host_stall_pct:10.1f}"
            verdicts = f"{_verdict(each.measured):18}{_verdict(each.live):16}"
            print(f"{name:42}{figures}{each.error_pct:+7.1f}  {verdicts}{note}".rstrip())
            steady += [each] * each.steady
    errors = [abs(each.error_pct) for each in steady]
    within = sum(error <= MOST_ERROR_PCT for error in errors)
    agree = sum(_verdict(each.measured) == _verdict(each.live) for each in steady)
    print(f"\nOf {len(steady)} steady traces, the stall is within {MOST_ERROR_PCT:g} points on {within}", end="")
    print(f" (worst {max(errors, default=0):.1f}), and the verdicts agree on {agree}.")
    return int(not steady or within < len(steady))


if __name__ == "__main__":
    sys.exit(main())
