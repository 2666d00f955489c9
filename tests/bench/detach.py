"""Detaching from eight processes that map the real 595 driver, until the last probe is closed"""

import os
from statistics import median

from tests.bench.measure import Measure
from tests.gpusim import nvidia
from tests.gpusim.workload import Workload
from tests.probes.tracing import Trace


def detach_s(method):
    with Workload(load=["none"]) as first:
        ranks = [first.fork() for _ in range(8)]
        for rank in ranks:
            rank.load("driver", nvidia.real_driver("595") / "libcuda.so.1")
        with Trace(first.pid, attach_method=method) as trace:
            for rank in ranks:
                rank.start("cuLaunchKernel")
            trace.wait(lambda: sum(bool(process.calls) for process in trace.summary.processes) == 8, "every rank")
            trace.wait_intervals(2)
            links = len(os.listdir(f"/proc/{trace.channel.pid}/fd"))
        for rank in ranks:
            rank.exit()
    return trace.summary.end.detach_ns / 1e9, links


def measures():
    for method, name, target_s in (("multi", "uprobe_multi links", 0.5), ("perf", "perf events", 10)):
        rounds = [detach_s(method) for _ in range(3)]
        basis = f"the agent held {rounds[-1][1]} descriptors"
        yield Measure(name, median(seconds for seconds, _ in rounds), "s", target_s, basis)
