"""The file and line behind a stall and a sync, in a PyTorch job that was running before the tracer came."""

import pytest

from kubectl_gpudebug.records.totals import Interval
from tests.probes.tracing import Trace
from tests.torch.job import SCRIPTS

EXPLAIN_S = 15


def explain(job, finding_id):
    with Trace(job.pid, max_overhead_pct=5.0, trust_nvml=True) as trace:
        trace.wait(lambda: sum(i.end_ns - i.start_ns for i in trace.all(Interval)) >= EXPLAIN_S * 1e9, "the trace")
    summary = trace.summary
    sites = summary.processes[0].python
    print(f"\n{summary.time}, {summary.tracer.coverage_pct:.0f}% traced, {sites.samples} stacks")
    for kind in ("stalls", "syncs"):
        print(kind, [(site.place, site.samples) for site in getattr(sites, kind)])
    findings = {finding.id: finding for finding in summary.findings}
    assert finding_id in findings
    return " ".join(findings[finding_id].evidence)


def place(script, comment, function):
    lines = (SCRIPTS / script).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if line.endswith(f"# {comment}")]
    return f"{script}:{number} ({function})"


@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_dataset_is_traced_to_its_line(start_torch, workers):
    job = start_torch("slow_dataset.py", workers, env={"GPUSIM_KERNEL_NS": "1000000"})

    assert place("slow_dataset.py", "the slow read", "Images.__getitem__") in explain(job, "input-starved")


def test_an_item_loop_is_traced_to_its_line(start_torch):
    job = start_torch("item_loop.py", env={"GPUSIM_KERNEL_NS": "20000"})

    assert place("item_loop.py", "the read", "main") in explain(job, "sync-bound")
