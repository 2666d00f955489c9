"""A pod of 8 ranks, each with 16 workers that live 3.4 s, traced against untraced"""

import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import mean, median, quantiles
from tempfile import TemporaryDirectory
from typing import NamedTuple

from kubectl_gpudebug.records.totals import Interval
from tests.bed.host import wait_for
from tests.bed.pods import SLEEP, Namespace, scenario
from tests.bench.cluster import bench_namespace
from tests.bench.measure import Measure
from tests.cluster.monitoring import installed_monitor
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, scenario_command
from tests.probes.tracing import Trace

RANKS, TURNS = 8, 3

# Forks every 20 ms from one line of stdin to the next.
NEIGHBOUR = """
import json, os, select, time
print("ready", flush=True)
while os.read(0, 1):
    fork_ms = []
    while not select.select([0], [], [], 0.02)[0]:
        began_s = time.perf_counter()
        pid = os.fork() or os._exit(0)
        fork_ms.append(1000 * (time.perf_counter() - began_s))
        os.waitpid(pid, 0)
    os.read(0, 1)
    print(json.dumps({"fork_ms": fork_ms}), flush=True)
"""


class Run(NamedTuple):
    elapsed_s: float
    launches: int
    fork_ms: list[float]
    neighbour_fork_ms: list[float]


def run(job):
    with Program([sys.executable, "-c", NEIGHBOUR]) as neighbour:
        neighbour.send("")
        result = job.ask("")
        return Run(**result, neighbour_fork_ms=neighbour.ask("")["fork_ms"])


def harm(name, traced, untraced):
    def p90_ms(runs, field):
        return quantiles([each for run in runs for each in getattr(run, field)], n=10)[-1]

    for field, whose in (("fork_ms", f"{name}: fork() in the job"), ("neighbour_fork_ms", "  in a neighbour")):
        now, before = p90_ms(traced, field), p90_ms(untraced, field)
        yield Measure(f"{whose}, 90th percentile", now / before, "x", 2, f"{now:.2f} ms, {before:.2f} ms")
    now, before = (median(each.elapsed_s for each in runs) for runs in (traced, untraced))
    yield Measure("  a fixed job takes longer by", 100 * (now / before - 1), "%", 3, f"{now:.2f} s, {before:.2f} s")


def under_the_agent(job, method, name, detach_target_s):
    untraced, traced, late_s, detach_s, missed, cpu_pct = [], [], [], [], 0, []
    for _ in range(TURNS):
        untraced.append(run(job))
        with Trace(job.pid, attach_method=method, max_overhead_pct=5.0) as trace:
            traced.append(run(job))
        intervals = trace.all(Interval)
        late_s += [(after - before) for before, after in pairwise(trace.intervals_at_s)]
        missed += abs(RANKS * traced[-1].launches - trace.calls["cuLaunchKernel"])
        cpu_pct.append(100 * sum(each.agent_cpu_ns for each in intervals) / sum(each.length_ns for each in intervals))
        job.send("")
        with Trace(job.pid, attach_method=method, max_overhead_pct=5.0) as busy:
            time.sleep(4)  # into the next epoch, whose workers inherit the breakpoints
        job.receive()
        detach_s.append(busy.summary.end.detach_ns / 1e9)
    yield from harm(name, traced, untraced)
    yield Measure("  longest time between two reports", max(late_s), "s", 1.5)
    yield Measure("  detaching with all workers alive", median(detach_s), "s", detach_target_s)
    yield Measure("  launches miscounted", missed, "", 0, f"coverage {trace.summary.tracer.coverage_pct:g}%")
    yield Measure("  the agent's CPU, without py-spy", mean(cpu_pct), "%")


def under_the_monitor():
    """The same job in two pods by turns, of which the monitor watches one."""

    def job_in(namespace):
        pod = namespace.start_pod("ranks", SLEEP, shared_gpu=True)
        command = ("kubectl", "exec", "-i", "-n", namespace.name, pod.name, "--", *scenario("loader-pod"))
        return Program(command, env=cluster.env)

    with bench_namespace() as (cluster, watched), installed_monitor(watched) as monitor:
        unwatched = Namespace(cluster, f"{watched.name}-unwatched")
        unwatched.create()
        try:
            with job_in(watched) as job, job_in(unwatched) as twin:
                wait_for(lambda: len(monitor.samples("gpu_debug_process_info")) == RANKS, "every rank")
                untraced, traced = zip(*((run(twin), run(job)) for _ in range(TURNS)), strict=True)
                time.sleep(2)
                (counted,) = monitor.samples("gpu_debug_cuda_calls_total", api="cuLaunchKernel")
        finally:
            unwatched.delete()
    yield from harm("the monitor", traced, untraced)
    yield Measure("  launches miscounted", abs(counted.value - RANKS * sum(each.launches for each in traced)), "", 0)


def measures():
    with (
        TemporaryDirectory() as folder,
        Program(scenario_command("loader-pod"), install_driver(Path(folder, "driver"))) as job,
    ):
        yield from under_the_agent(job, "multi", "uprobe_multi", 1)
        yield from under_the_agent(job, "perf", "perf events", 10)
    yield from under_the_monitor()
