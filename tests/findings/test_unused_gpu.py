import pytest

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.gpu import Gpu, GpuSample
from tests.findings.recorded import records_of
from tests.findings.scenario import found


@pytest.fixture(scope="module")
def training():
    return records_of("training")


@pytest.mark.parametrize(
    ("utilization_pct", "memory_used_bytes", "raised"),
    [(0, 500 << 20, True), (40, 500 << 20, False), (0, 20 << 30, False), (None, 0, False)],
)
def test_a_second_gpu_is_unused_only_with_no_load_and_no_memory(training, utilization_pct, memory_used_bytes, raised):
    second = [Gpu("GPU-2", memory_total_bytes=80 << 30), GpuSample("GPU-2", 0, utilization_pct, memory_used_bytes)]

    assert ("unused-gpu" in found(summarize([*training[:-1], *second, training[-1]]))) == raised


def test_a_job_with_one_gpu_has_none_unused(training):
    assert "unused-gpu" not in found(summarize(training))
