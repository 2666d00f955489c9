"""Findings about the GPU's clocks, memory, errors and tenants."""

from tests.findings.recorded import summary_of
from tests.findings.scenario import found, warnings

DEVICE_FINDINGS = {"clock-throttled", "alloc-churn", "memory-pressure", "memory-growth", "cuda-errors", "shared-gpu"}


def finding(summary, id):
    assert id in found(summary), summary
    return next(each for each in summary.findings if each.id == id)


def test_a_job_that_frees_its_scratch_and_keeps_its_outputs_churns_and_leaks():
    summary = summary_of("churn-and-leak")

    assert DEVICE_FINDINGS & set(warnings(summary)) == {"alloc-churn", "memory-growth"}, summary
    assert finding(summary, "alloc-churn").evidence[0].startswith("cuMemFree: ")
    # 64 GiB are free, and 200 MiB go each second.
    minutes = int(finding(summary, "memory-growth").title.removesuffix(" min").rpartition(" ")[2])
    assert 3 <= minutes <= 11


def test_a_pool_on_a_full_power_capped_gpu_with_benign_errors_and_an_idle_neighbour_raises_no_warning():
    summary = summary_of("pool-on-a-full-capped-gpu")

    (gpu,) = summary.gpus
    assert "power-cap" in gpu.throttle_reasons
    assert gpu.others_memory_bytes >= 1 << 29
    assert "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED" in {error.name for error in summary.errors}
    assert "cuMemAllocAsync" in {call.api for call in summary.calls}
    assert DEVICE_FINDINGS & set(found(summary)) <= {"clock-throttled"}
    assert "clock-throttled" not in warnings(summary)


def test_an_allocator_that_keeps_hitting_the_ceiling_is_under_pressure_but_neither_broken_nor_leaking():
    summary = summary_of("cache-at-the-ceiling")

    assert finding(summary, "memory-pressure").severity == "warning"
    assert "retries succeeded" in finding(summary, "cuda-errors").title
    assert not {"cuda-errors", "memory-growth"} & set(warnings(summary))


def test_a_kernel_that_reads_out_of_bounds_needs_a_restart():
    summary = summary_of("out-of-bounds")

    first = summary.findings[0]
    assert (first.id, first.severity) == ("cuda-errors", "critical")
    assert "cuLaunchKernel returned CUDA_ERROR_ILLEGAL_ADDRESS" in first.evidence[0]
    assert "until the process is restarted" in first.fix


def test_a_hot_failing_gpu_with_a_busy_neighbour_is_blamed_rather_than_the_job():
    summary = summary_of("hot-failing-shared-gpu")

    assert DEVICE_FINDINGS & set(warnings(summary)) == {"cuda-errors", "clock-throttled", "shared-gpu"}, summary
    assert summary.findings[0].title == "GPU 0 reported Xid 48, a hardware fault"
    assert finding(summary, "clock-throttled").title == "GPU 0 is slowed by heat to 50% of its top clock"
    assert "Other processes hold 42.0 GiB of its memory" in finding(summary, "shared-gpu").evidence
