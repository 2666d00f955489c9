"""A pod that starts while `top` is open, with the monitor installed"""

import os
from pathlib import Path

from tests.bench.cluster import bench_namespace
from tests.bench.measure import Measure
from tests.cluster.monitoring import installed_monitor
from tests.cluster.terminal import on_a_terminal


def started_s(pid):
    """On CLOCK_BOOTTIME."""
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")


def measures():
    delays_s = []
    with bench_namespace() as (_, namespace), installed_monitor(namespace), on_a_terminal(namespace, "top") as terminal:
        terminal.sees("No GPU pods")
        for number in range(5):
            pod = namespace.start_pod(f"newcomer-{number}", wait=False)
            seen_s = terminal.sees(rf"{pod.name} .*\d%.* monitor")
            delays_s.append(seen_s - started_s(pod.pids()[0]))
            namespace.kubectl("delete", "pod", pod.name, "--grace-period=1")
    basis = f"best {min(delays_s):.1f} s"
    yield Measure("from its process's start to its row with figures, worst of five", max(delays_s), "s", 5, basis)
