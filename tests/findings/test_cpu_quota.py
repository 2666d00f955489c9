"""`cpu-throttled` for a local process in a cgroup with a real quota."""

import pytest

from tests.findings.recorded import summary_of
from tests.findings.scenario import found


@pytest.mark.parametrize(
    ("name", "blamed"),
    [
        pytest.param("quota-too-small", True, id="the job wants five times its quota"),
        pytest.param("quota-not-the-cause", False, id="it waits for something else"),
    ],
)
def test_a_quota_is_blamed_only_when_it_is_why_the_gpu_is_idle(name, blamed):
    summary = summary_of(name)

    assert summary.host.cpu_limit_cores == 0.1
    assert summary.gpus[0].utilization_pct < 60
    assert ("cpu-throttled" in found(summary)) == blamed, summary.host
