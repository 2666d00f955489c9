"""The host's side of a real process, through the real agent."""

import hashlib
import socket
import sys
from pathlib import Path

from kubectl_gpudebug.records.host import Connection, HostSample, Origin
from kubectl_gpudebug.records.totals import Interval
from tests.bed.host import ROOT
from tests.gpusim.build import build
from tests.gpusim.workload import Program
from tests.probes.tracing import Trace

WRITTEN_BYTES = 3 << 20

JOB = f"""
import json, mmap, os, socket, subprocess, sys, tempfile, threading, time
sys.path.insert(0, sys.argv[1])
from sim.gpu import Gpu

def feed():
    launch = Gpu().kernel("step", 100)
    ready.set()
    while True:
        launch()
        time.sleep(0.01)

WORKER = '''
import sys, tempfile, time
open("/proc/self/comm", "w").write("cicc")
sys.stdin.readline()
while time.process_time() < 0.4:
    pass
with tempfile.TemporaryFile(dir=sys.argv[1]) as file:
    file.write(bytes({WRITTEN_BYTES}))
print(flush=True)
sys.stdin.readline()
'''
worker = subprocess.Popen([sys.executable, "-c", WORKER, sys.argv[3]], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
ready = threading.Event()
feeder = threading.Thread(target=feed, daemon=True)
feeder.start()
for _ in range(20):
    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
ready.wait()
print("ready", flush=True)

input()
listener = socket.create_server(("127.0.0.1", 0))
peers = [socket.create_connection(("127.0.0.1", int(sys.argv[2]))) for _ in range(2)]
with tempfile.NamedTemporaryFile(dir=sys.argv[3], prefix="libcublas_", suffix=".so.12") as file:
    file.truncate(4096)
    library = mmap.mmap(file.fileno(), 4096)
with tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="nccl-") as file:
    file.truncate(4096)
    shared = mmap.mmap(file.fileno(), 4096)
os.write(worker.stdin.fileno(), b"\\n")
worker.stdout.readline()
print(json.dumps({{"port": listener.getsockname()[1], "feeder": feeder.native_id}}), flush=True)
input()
worker.communicate()
print("{{}}", flush=True)
input()
"""


def test_the_agent_tells_what_a_process_spends_and_whom_it_talks_to():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        # Not /tmp, which may be in memory and then is no disk.
        command = [sys.executable, "-B", "-c", JOB, build() / "scenarios", port, ROOT / "build"]
        with Program(command) as job, Trace(job.pid, stacks=False) as trace:
            told = job.ask("work")
            trace.wait(lambda: any(each.transports and each.sha256 for each in trace.all(Origin)), "the origin")
            trace.wait_intervals()
            workers = trace.summary.processes[0].host.workers
            job.ask("reap")
            trace.wait_intervals()

    summary, samples = trace.summary, trace.all(HostSample)
    host = summary.processes[0].host
    order = [type(record) for record in trace.records if isinstance(record, HostSample | Interval)]
    assert order == [HostSample, Interval] * len(samples)

    assert (workers, host.workers, host.thread_count, summary.host.thread_count) == (1, 1, 23, 23)
    assert 0.25e9 < sum(load.workers_cpu_ns for sample in samples for load in sample.processes) < 0.6e9, "counted once"
    assert WRITTEN_BYTES <= sum(sample.disk_written_bytes for sample in samples) < 2 * WRITTEN_BYTES
    assert "cicc" in {program.name for sample in samples for program in sample.programs}
    assert summary.host.shm_total_bytes > 0
    assert None not in (summary.host.run_queue_cores, summary.host.network_sent_bytes_per_s)

    threads = {thread.tid: thread for thread in host.threads}
    assert threads.keys() == {job.pid, told["feeder"]}, "the twenty sleepers are not worth a look"
    assert threads[job.pid].usual_state == "sleeping"
    assert "pipe" in threads[job.pid].usual_wait_channel

    origin, executable = host.origin, Path(sys.executable).resolve()
    assert (origin.executable, origin.sha256) == (str(executable), hashlib.sha256(executable.read_bytes()).hexdigest())
    assert origin.parents[0] == Path("/proc/self/comm").read_text().strip(), "outside the target, only the name"
    assert 0 < origin.age_s < 300
    assert (origin.connections, origin.listening_ports) == ((Connection("127.0.0.1", port, 2),), (told["port"],))
    assert (origin.transports, origin.numerical_libraries) == (("shared-memory",), ("cublas",))
    assert len(trace.all(Origin)) <= 4, "it is sent again only when it changes"
