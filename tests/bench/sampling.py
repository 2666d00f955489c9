"""Sampling the stacks of 8 ranks that each wait for their 16 workers, against no trace and against --no-stacks"""

import resource
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from kubectl_gpudebug.records.stacks import StackSamples, WorkerStacks
from tests.bench.measure import Measure
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, scenario_command
from tests.probes.tracing import Trace

RANKS, TURNS = 8, 3
SAMPLING_PCT, AGENT_CAP_PCT = 15, 50  # of a core


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def traced(job, stacks):
    """The job's time, the share of a core that the agent and its children took from start to exit, and the trace."""
    before_s, began_s = children_cpu_s(), time.monotonic()
    with Trace(job.pid, max_overhead_pct=5.0, trust_nvml=True, stacks=stacks) as trace:
        elapsed_s = job.ask("")["elapsed_s"]
    return elapsed_s, 100 * (children_cpu_s() - before_s) / (time.monotonic() - began_s), trace


def measures():
    command = scenario_command("loader-pod", "--gpus", RANKS, "--load-ms", 30, "--epochs", 1, "--steps", 200)
    with TemporaryDirectory() as folder, Program(command, install_driver(Path(folder, "driver"), RANKS)) as job:
        turns = [(job.ask("")["elapsed_s"], traced(job, False), traced(job, True)) for _ in range(TURNS)]
    untraced_s = median(turn[0] for turn in turns)
    (_, plain_pct), (sampled_s, sampled_pct) = (
        [median(turn[at][n] for turn in turns) for n in (0, 1)] for at in (1, 2)
    )
    traces = [turn[2][2] for turn in turns]
    ranks, workers = traces[-1].all(StackSamples), traces[-1].all(WorkerStacks)
    shown = [
        any(each.cause == "loader" and each.awaited for each in process.stall_causes[:1])
        for trace in traces
        for process in trace.summary.processes
        if process.calls
    ]
    slower_pct = 100 * (sampled_s / untraced_s - 1)
    yield Measure("a fixed job takes longer by", slower_pct, "%", 3, f"{sampled_s:.2f} s, {untraced_s:.2f} s")
    yield Measure("the agent's CPU, with py-spy and its start", sampled_pct, "%", AGENT_CAP_PCT)
    counts = f"{len(ranks)} samples of ranks, {len(workers)} of workers"
    yield Measure("  of which for sampling", sampled_pct - plain_pct, "%", SAMPLING_PCT, counts)
    yield Measure("ranks whose stalls are not traced to their workers' line", RANKS * TURNS - sum(shown), "", 0)
