"""The monitor on the test cluster, under default flags, as pods and processes come and go"""

import re
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.bed.host import wait_for
from tests.bed.pods import SLEEP, Namespace, pod_manifest
from tests.bench.cluster import bench_namespace
from tests.bench.measure import Measure
from tests.cluster.monitoring import installed_monitor
from tests.gpusim.workload import Program

WAVES, PODS, PROCESSES = 5, 4, 10
BYSTANDERS = 2000
TURNS, TURN_S = 3, 15  # a turn must be long enough for a window and the pause that pays for it

_WORKERS = f"""
import os, sys, time
sys.path.insert(0, "/opt/gpusim/scenarios")
from sim.gpu import Gpu
all(os.fork() for _ in range({PROCESSES - 1}))
launch = Gpu().kernel(f"kernel_{{os.getpid()}}", 50)
while True:
    launch()
    time.sleep(0.05)
"""


class Holdings(NamedTuple):
    anonymous_mb: float
    resident_mb: float
    descriptors: int
    threads: int
    series: int


def holdings(monitor):
    time.sleep(3)
    process = Path(f"/proc/{monitor.pids('monitor')[0]}")
    status = {name: int(value) for name, value in re.findall(r"(\w+):\s+(\d+)", (process / "status").read_text())}
    descriptors = min(time.sleep(0.2) or len(list((process / "fd").iterdir())) for _ in range(3))
    series = sum(not line.startswith("#") for line in monitor.scrape().splitlines())
    return Holdings(status["RssAnon"] / 1024, status["VmRSS"] / 1024, descriptors, status["Threads"], series)


def cpu_pct(monitor, seconds=10):
    """Of its whole container, children included."""

    def used_ns():
        threads = (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir())
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)

    time.sleep(3)
    pids = monitor.pids("monitor")
    before_ns = used_ns()
    time.sleep(seconds)
    return (used_ns() - before_ns) / seconds / 1e7


def arrive(monitor, wave):
    command = ("python3", "-c", _WORKERS)
    monitor.namespace.apply(*(pod_manifest(f"wave-{wave}-{n}", command, shared_gpu=True) for n in range(PODS)))

    def traced():
        return sum(each.value for each in monitor.samples("gpu_debug_cuda_processes")) == PODS * PROCESSES

    wait_for(traced, "every process to be traced", interval_s=1)
    wait_for(lambda: len(monitor.samples("gpu_debug_cuda_calls_total", api="cuLaunchKernel")) == PODS, "their calls")


def leave(monitor, wave):
    monitor.namespace.kubectl("delete", "pod", *(f"wave-{wave}-{n}" for n in range(PODS)), "--now", "--wait=false")
    wait_for(lambda: not monitor.samples("gpu_debug_container_info"), "the pods' series to go", interval_s=1)


def churn(monitor):
    cold = holdings(monitor)
    yield Measure("CPU with no GPU pod, share of a core", cpu_pct(monitor), "%", 1)
    arrive(monitor, "first")
    yield Measure(f"CPU with {PODS} pods of {PROCESSES} CUDA processes each", cpu_pct(monitor), "%", 10)
    busy = holdings(monitor)
    yield Measure("  its resident memory then", busy.resident_mb, "MB", 256, f"{busy.anonymous_mb:.0f} MB anonymous")
    leave(monitor, "first")
    before = holdings(monitor)
    for wave in range(WAVES):
        arrive(monitor, wave)
        leave(monitor, wave)
    after = holdings(monitor)
    basis = f"{after.anonymous_mb:.1f} MB, {before.anonymous_mb:.1f} MB; {cold.anonymous_mb:.1f} MB before any pod"
    what = f"anonymous memory after {WAVES * PODS * PROCESSES} more processes, against before"
    yield Measure(what, after.anonymous_mb / before.anonymous_mb, "x", 1.05, basis)
    for name in ("descriptors", "threads", "series"):
        basis = f"{getattr(after, name)}; {getattr(cold, name)} before any pod"
        yield Measure(f"  {name} gained", getattr(after, name) - getattr(before, name), "", 0, basis)


def crowded_node(monitor):
    script = f"for each in $(seq {BYSTANDERS}); do sleep infinity & done; echo ready; wait"
    crowd = monitor.namespace.start_pod("crowd", ("sh", "-c", script), gpus=0)
    crowd.wait_for_log("ready")
    yield Measure(f"CPU with no GPU pod and {BYSTANDERS:,} other processes", cpu_pct(monitor), "%", 2)
    monitor.namespace.kubectl("delete", "pod", crowd.name, "--now")


def slowdown(monitor, rate):
    """The same loop in two pods by turns, of which the monitor watches one."""
    watched = monitor.namespace
    unwatched = Namespace(watched.cluster, f"{watched.name}-unwatched-{rate}")
    unwatched.create()

    def loop_in(namespace):
        pod = namespace.start_pod(f"loop-{rate}", SLEEP, shared_gpu=True)
        loop = ("/opt/gpusim/bin/launch-loop", "--rate", rate, "--seconds", TURN_S)
        return Program(("kubectl", "exec", "-i", "-n", namespace.name, pod.name, "--", *loop), env=watched.cluster.env)

    try:
        with loop_in(watched) as traced, loop_in(unwatched) as untraced:
            wait_for(lambda: monitor.samples("gpu_debug_process_info", pod=f"loop-{rate}", program="launch-loop"), "it")
            ratios = []
            for _ in range(TURNS):
                bare_ns = untraced.ask("")["cpu_ns_per_call"]
                ratios.append(traced.ask("")["cpu_ns_per_call"] / bare_ns)
    finally:
        unwatched.delete()
    return Measure(f"slowdown at {rate:,} calls a second", 100 * (median(ratios) - 1), "%", 2)


def measures():
    with bench_namespace() as (_, namespace), installed_monitor(namespace) as monitor:
        yield from churn(monitor)
        yield from crowded_node(monitor)
        yield from (slowdown(monitor, rate) for rate in (20_000, 200_000))
