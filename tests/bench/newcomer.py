"""A process that starts during a trace"""

import time

from kubectl_gpudebug.records.trace import Process
from tests.bench.measure import Measure
from tests.gpusim.workload import Workload
from tests.probes.tracing import Trace


def measures():
    delays_s = []
    with Workload() as parent, Trace(parent.pid) as trace:
        for _ in range(8):
            forked_ns = time.monotonic_ns()
            worker = parent.fork()
            worker.initialise()
            worker.start("cuLaunchKernel")
            trace.wait_traced(worker.pid)
            (process,) = (each.id for each in trace.all(Process) if each.pid == worker.pid)
            first_ns = min(event.start_ns for event in trace.events("cuLaunchKernel") if event.process == process)
            delays_s.append((first_ns - forked_ns) / 1e9)
            worker.exit()
    yield Measure("from its fork to its first traced call, worst of eight", max(delays_s), "s", 1)
