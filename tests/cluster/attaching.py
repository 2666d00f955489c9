"""A workload that calls CUDA on cue, a trace that runs meanwhile, and a look at what it does to a process."""

import contextlib
import json
import os
import signal
from pathlib import Path

from tests.bed.host import wait_for

STEPS = 100
UPLOAD_BYTES = 3_000_001

# Slow enough that the tracer never has to sample. The simulator's own counts are the last line of the log.
_ON_CUE = f"""
import json, signal, sys, time
sys.dont_write_bytecode = True
sys.path.insert(0, "/opt/gpusim/scenarios")
from sim.gpu import Gpu

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2])
gpu = Gpu()
launch = gpu.kernel("cued_kernel", 50)
device, host = gpu.allocate(1 << 24), gpu.allocate_pinned(1 << 24)
before = gpu.driver.report("gpusimCalls")
print("ready", flush=True)
while signal.sigwait([signal.SIGUSR1, signal.SIGUSR2]) == signal.SIGUSR1:
    for step in range({STEPS}):
        gpu.upload(device, host, {UPLOAD_BYTES})
        for _ in range(3):
            launch()
        gpu.download(host, device, 4 + step)
        gpu.synchronize()
        time.sleep(0.005)
    after = gpu.driver.report("gpusimCalls")
    made = {{name: {{key: after[name][key] - old[key] for key in old}} for name, old in before.items()}}
    print("done", json.dumps({{name: totals for name, totals in made.items() if totals["count"]}}), flush=True)
sys.exit(3)
"""
ON_CUE = ("python3", "-c", _ON_CUE)


def start_cued_pod(namespace, name="trainer", **options):
    pod = namespace.start_pod(name, ON_CUE, **options)
    pod.wait_for_log("ready")
    return pod


def cue(pod, container="main"):
    """Have the workload make its calls. Returns the simulator's totals for them, by symbol."""
    os.kill(pod.pids(container)[0], signal.SIGUSR1)
    return json.loads(pod.wait_for_log("}}\n", container).rpartition("done ")[2])


def exit_once_counted(pod, client, truth):
    """The last summary of an ndjson trace. The agent may die with the target, and with it any totals not yet sent."""
    synced = 0
    while synced < truth["cuStreamSynchronize"]:
        line = json.loads(client.stdout.readline())
        synced += counts(line).get("cuStreamSynchronize", 0) if line["type"] == "interval" else 0
    make_exit(pod)
    return json.loads(client.stdout.readlines()[-1])


def make_exit(pod):
    """The workload exits with code 3."""
    os.kill(pod.pids()[0], signal.SIGUSR2)


@contextlib.contextmanager
def started(pod, *arguments, **options):
    with pod.namespace.start_plugin("attach", pod.name, *arguments, **options) as client:
        try:
            yield client
        finally:
            client.kill()


@contextlib.contextmanager
def tracing(pod, *arguments, output="json", **options):
    """The client's process, once its probes are live."""
    with started(pod, "-o", output, *arguments, **options) as client:
        await_line(client, "Tracing")
        yield client


def await_line(client, start):
    said = []
    for line in client.stderr:
        if line.startswith(start):
            return
        said.append(line)
    raise AssertionError(f"the client ended without saying {start!r}:\n{''.join(said)}")


def finish(client, stop_with=None, exit_code=0):
    """The JSON summary, and the rest of stderr."""
    if stop_with:
        client.send_signal(stop_with)
    printed, said = client.stdout.read(), client.stderr.read()
    assert client.wait() == exit_code, said
    return json.loads(printed), said


def counts(summary):
    return {call["api"]: call["count"] for call in summary["calls"]}


def simulator_counts(totals):
    return {symbol.removesuffix("_v2"): each["count"] for symbol, each in totals.items()}


def debug_containers(pod):
    return [container["name"] for container in pod.get()["spec"].get("ephemeralContainers", [])]


def has_breakpoints(pid):
    """Whether the driver's code in a process differs from its file, as it does under a uprobe."""
    process = Path(f"/proc/{pid}")
    mappings = [line.split() for line in (process / "maps").read_text().splitlines() if "/libcuda.so" in line]
    code = [(span, int(offset, 16)) for span, permissions, offset, *_ in mappings if "x" in permissions]
    assert code, f"process {pid} has not mapped the driver"
    for span, offset in code:
        start, end = (int(address, 16) for address in span.split("-"))
        with (process / "map_files" / f"{start:x}-{end:x}").open("rb") as file, (process / "mem").open("rb") as memory:
            on_disk = os.pread(file.fileno(), end - start, offset)
            if os.pread(memory.fileno(), len(on_disk), start) != on_disk:
                return True
    return False


def await_no_breakpoints(pid):
    wait_for(lambda: not has_breakpoints(pid), "the probes to be removed", timeout_s=90)
