"""`compare` before and after a change to a PyTorch job."""

import json

import pytest

from tests.gpusim.node import install_driver
from tests.torch.job import SCRIPTS, TorchJob
from tests.unit.recorded import gpu_debug

TRACE_S = 6


@pytest.fixture
def record(tmp_path):
    """Each job ends before the next begins, so that they do not share the GPU."""
    state = install_driver(tmp_path / "driver")

    def run(name, kernel_us, *arguments):
        path = tmp_path / f"{name}.gpudebug"
        environment = {"GPUSIM_KERNEL_NS": str(1000 * kernel_us)}
        with TorchJob(SCRIPTS / "batch_size.py", state, *arguments, env=environment) as job:
            gpu_debug("explain", "--pid", job.pid, "--trust-nvml", "--duration", TRACE_S, "--record", path, check=True)
        return path

    return run


def compare(before, after):
    done = gpu_debug("compare", before, after, "--fail-on", "regression", "-o", "json")
    answer = json.loads(done.stdout)
    print(f"\n{answer['change']['headline']}: {answer['change']['evidence']}")
    return done.returncode, answer


@pytest.mark.parametrize(("where", "measure"), [("uploaded", "uploads"), ("resident", "gpu-busy")])
def test_a_larger_batch_is_faster_and_slower_kernels_are_a_regression(record, where, measure):
    small = record("small", 5, 64, where)
    large = record("large", 200, 2048, where)
    slowed = record("slowed", 400, 2048, where)

    code, answer = compare(small, large)
    assert answer["b"]["load"]["steps_per_s"] < answer["a"]["load"]["steps_per_s"]
    assert (code, answer["change"]["result"], answer["change"]["measure"]) == (0, "faster", measure)
    assert answer["change"]["speedup"] > 2
    assert "launch-bound" in [finding["id"] for finding in answer["change"]["gone"]]

    assert compare(large, small)[0] == 3

    code, answer = compare(large, slowed)
    assert (code, answer["change"]["speedup"]) == (3, pytest.approx(0.5, abs=0.08))
