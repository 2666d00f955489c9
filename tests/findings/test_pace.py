"""Where the GPU's time goes."""

from tests.findings.recorded import summary_of
from tests.findings.scenario import found

OURS = {"input-starved", "launch-bound", "sync-bound", "transfer-bound", "pageable-copies"}


def loop(name):
    summary = summary_of(name)
    return summary, OURS.intersection(found(summary))


def test_a_slow_loader_starves_the_gpu():
    summary, ours = loop("slow-loader")
    assert ours == {"input-starved"}
    assert 35 < summary.time.host_stall_pct < 75
    pace = summary.processes[0].pace
    assert pace.upload_after_stall_bytes == 16 << 20
    assert 70e6 <= pace.typical_stall_ns < 140e6
    assert 3 < pace.steps_per_s < 8.5


def test_loading_launching_and_copying_cost_nothing_while_the_gpu_has_work():
    summary, ours = loop("prefetching-loader")
    assert not ours
    assert summary.processes[0].pace.threads[0].outside_pct > 15
    assert summary.time.host_stall_pct < 10


def test_small_kernels_behind_a_slow_dispatcher_are_launch_bound():
    _, ours = loop("small-kernels")
    assert "launch-bound" in ours
    assert "sync-bound" not in ours


def test_reading_a_value_after_each_kernel_is_sync_bound():
    _, ours = loop("read-after-each-kernel")
    assert "sync-bound" in ours
    assert "launch-bound" not in ours


def test_large_pageable_uploads_are_both_transfer_bound_and_unpinned():
    summary, ours = loop("pageable-uploads")
    assert ours == {"transfer-bound", "pageable-copies"}
    assert "pageable-memory" in [finding.cause for finding in summary.findings]


def test_uploads_of_memory_that_was_pinned_in_place_are_not_unpinned():
    summary, ours = loop("registered-uploads")
    assert ours == {"transfer-bound"}
    assert summary.copies[0].inferred_pinned_bytes == summary.copies[0].bytes


def test_large_copies_between_gpus_are_transfer_bound_only():
    summary, ours = loop("peer-copies")
    assert ours == {"transfer-bound"}
    assert any("between GPUs" in finding.title for finding in summary.findings)


def test_a_server_that_reads_tokens_at_each_step_is_neither_sync_bound_nor_starved():
    summary = summary_of("server-light-without-stacks")
    assert summary.time.host_stall_pct > 30
    assert not OURS.intersection(found(summary))
