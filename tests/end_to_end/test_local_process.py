"""The commands that trace a local process, run on a live scenario.

Rules are tested on records, in tests/findings. For each source of evidence, a test in tests/cluster reaches a finding:

    the probes' calls    test_walkthrough.py (input-starved)
    NVML                 test_nvml.py (unused-gpu)
    /proc and cgroup     test_cpu_limit.py (cpu-throttled)
    Python stacks        test_explain.py (collective-wait names the function)
"""

import csv
import json
import subprocess
import sys

import pytest

from tests.bed.cluster import PLUGIN
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, scenario_command


def test_score_trace_finds_the_stalls_of_a_table_but_not_the_gaps_that_its_queue_hides(tmp_path):
    """A step of 200 ms: 20 ms of launches give 120 ms of kernels, so 80 ms of the gap of 180 ms are a stall."""
    table = tmp_path / "calls.csv"
    with table.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(
            ["start_us", "dur_us", "thread", "api", "stream", "kernel", "bytes", "copy", "gpu_start_us", "gpu_end_us"]
        )
        rows.writerow([0, 300, 0, "cudaMemcpyAsync", 7, "", 3_000_000, "HtoD (Pageable -> Device)", 0, 300])
        for n in range(200):
            on_gpu = 400 + n * 600, 1000 + n * 600
            rows.writerow([400 + n * 100, 10, n // 100, "cudaLaunchKernel", 7, f"layer<{n % 7}>", "", "", *on_gpu])
        rows.writerow([199_990, 10, 0, "cudaNotInventedYet"])
    command = [sys.executable, "-m", "tests.score", "--seconds", "4", table]
    played = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert played.returncode == 0, played.stderr
    assert "1 'cudaNotInventedYet'" in played.stderr
    summary = json.loads(played.stdout.splitlines()[-1])
    assert summary["findings"][0]["id"] == "input-starved"
    assert summary["time"]["host_stall_pct"] == pytest.approx(40, abs=8)
    assert summary["processes"][0]["pace"]["steps_per_s"] == pytest.approx(5, rel=0.15)
    assert len(summary["processes"][0]["pace"]["threads"]) == 2


def test_explain_traces_a_local_process_with_all_its_ranks(tmp_path):
    state = install_driver(tmp_path / "driver", gpus=3)
    with Program(scenario_command("data-parallel", "--processes", 3), state) as job:
        flags = ("--pid", str(job.pid), "--trust-nvml", "--duration", "3.5s", "-o", "json")
        run = subprocess.run([PLUGIN, "explain", *flags], capture_output=True, text=True, check=True)
    summary = json.loads(run.stdout)

    assert run.stderr.startswith(f"Tracing process {job.pid} for 3.5 s")
    reducing = [each for each in summary["processes"] if "ncclAllReduce" in (call["api"] for call in each["calls"])]
    assert {each["rank"] for each in reducing} == {0, 1, 2}
