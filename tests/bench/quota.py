"""A pod that uses up its CPU limit, on a node with a core to spare"""

import json
import time
from statistics import mean

from tests.bed.pods import SLEEP
from tests.bench.cluster import bench_namespace
from tests.bench.measure import Measure
from tests.gpusim.workload import Program

LOOP = ("/opt/gpusim/bin/launch-loop", "--rate", 2000, "--seconds", 1)


def calls_per_s(loop, going_on):
    began_s, calls = time.monotonic(), 0
    while going_on(time.monotonic() - began_s):
        calls += loop.ask("")["calls"]
    return calls / (time.monotonic() - began_s)


def attach(cluster, namespace, limit, *flags):
    """The throughput lost from the command's start to its end, how long that was, and what the command said."""
    pod = namespace.start_pod(f"limit-{limit}", SLEEP, limits={"cpu": limit}, shared_gpu=True)
    with Program(("kubectl", "exec", "-i", "-n", namespace.name, pod.name, "--", *LOOP), env=cluster.env) as loop:
        before, began_s = calls_per_s(loop, lambda at_s: at_s < 8), time.monotonic()
        with namespace.start_plugin("attach", pod.name, "--duration", "15s", "-o", "json", *flags) as client:
            traced = calls_per_s(loop, lambda _: client.poll() is None)
            elapsed_s, (out, error) = time.monotonic() - began_s, client.communicate()
        untraced = mean((before, calls_per_s(loop, lambda at_s: at_s < 8)))
    return 100 * (1 - traced / untraced), elapsed_s, out, error


def measures():
    with bench_namespace() as (cluster, namespace):
        lost_pct, elapsed_s, out, error = attach(cluster, namespace, "200m")
        assert not out, "a pod of 200m was traced"
        assert "--via node" in error, error
        yield Measure("200m: refused, having cost the job this much of its time", lost_pct * elapsed_s / 100, "s")
        # The agent may then take as much as of 1800m at the default 5%, which two cores cannot show.
        lost_pct, elapsed_s, out, error = attach(cluster, namespace, "900m", "--max-overhead", "10")
        assert out, error
        basis = f"reported {json.loads(out)['tracer']['overhead_pct']:.1f}%; a trace of 15 s took {elapsed_s:.0f} s"
        yield Measure("900m, --max-overhead 10: throughput lost, start-up included", lost_pct, "%", 10, basis)
