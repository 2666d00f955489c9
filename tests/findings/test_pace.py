"""Where the GPU's time goes, through real probes."""

import csv
import json
import subprocess
import sys

import pytest

from tests.findings.scenario import diagnose_scenario, found

OURS = {"input-starved", "launch-bound", "sync-bound", "transfer-bound", "pageable-copies"}


def loop(directory, arguments):
    summary = diagnose_scenario(directory, "step-loop", *arguments.split(), seconds=3)
    return summary, OURS.intersection(found(summary))


def test_a_slow_loader_starves_the_gpu(tmp_path):
    summary, ours = loop(tmp_path, "--load-ms 70 --source pageable")
    assert ours == {"input-starved"}
    assert 35 < summary.time.host_stall_pct < 75
    pace = summary.processes[0].pace
    assert pace.upload_after_stall_bytes == 16 << 20
    assert 70e6 <= pace.typical_stall_ns < 140e6
    assert 3 < pace.steps_per_s < 8.5


def test_loading_launching_and_copying_cost_nothing_while_the_gpu_has_work(tmp_path):
    summary, ours = loop(tmp_path, "--load-ms 70 --prefetch --source pageable --kernels 600 --kernel-us 500")
    assert not ours
    assert summary.processes[0].pace.threads[0].outside_pct > 15
    assert summary.time.host_stall_pct < 10


def test_small_kernels_behind_a_slow_dispatcher_are_launch_bound(tmp_path):
    _, ours = loop(tmp_path, "--kernels 1000 --kernel-us 15 --dispatch-us 30 --copy-mb 0")
    assert "launch-bound" in ours
    assert "sync-bound" not in ours


def test_reading_a_value_after_each_kernel_is_sync_bound(tmp_path):
    _, ours = loop(tmp_path, "--kernels 1000 --kernel-us 30 --read-every 1 --dispatch-us 30 --copy-mb 0")
    assert "sync-bound" in ours
    assert "launch-bound" not in ours


def test_large_pageable_uploads_are_both_transfer_bound_and_unpinned(tmp_path):
    _, ours = loop(tmp_path, "--copy-mb 800 --source pageable")
    assert ours == {"transfer-bound", "pageable-copies"}


def test_large_copies_between_gpus_are_transfer_bound_only(tmp_path):
    summary, ours = loop(tmp_path, "--copy-mb 8000 --source peer")
    assert ours == {"transfer-bound"}
    assert any("between GPUs" in finding.title for finding in summary.findings)


def test_a_server_that_reads_tokens_at_each_step_is_neither_sync_bound_nor_starved(tmp_path):
    summary = diagnose_scenario(tmp_path, "llm-server", "light", seconds=3, stacks=False)
    assert summary.time.host_stall_pct > 30
    assert not OURS.intersection(found(summary))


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
