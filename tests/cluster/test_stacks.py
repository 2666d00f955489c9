import json

from tests.cluster.attaching import tracing

SLOW_LOADER = """
import sys, time
sys.dont_write_bytecode = True
sys.path.insert(0, "/opt/gpusim/scenarios")
from sim.gpu import Gpu

def load():
    time.sleep(0.1)

launch = Gpu().kernel("step", 5000)
print("ready", flush=True)
while True:
    load()
    launch()
"""


def test_the_shipped_image_reads_the_stacks_of_an_unprivileged_workload_under_its_limits(namespace):
    command = ("sh", "-c", 'printf %s "$0" > /tmp/train.py && exec python3 /tmp/train.py', SLOW_LOADER)
    pod = namespace.start_pod(
        command=command,
        limits={"cpu": "1", "memory": "512Mi"},
        requests={"cpu": "10m"},
        securityContext={"runAsUser": 1000, "runAsGroup": 0},
    )
    pod.wait_for_log("ready")
    with tracing(pod, "--duration", "10s") as client:
        summary = json.loads(client.stdout.read())

    site = summary["processes"][0]["python"]["stalls"][0]
    assert site["frame"] == {"file": "/tmp/train.py", "line": 8, "function": "load"}
    assert site["source"] == "time.sleep(0.1)"
    assert summary["processes"][0]["stall_causes"][0]["state"] == "sleep"
    assert not [spot for spot in summary["blind_spots"] if "Python" in spot]
    assert len(pod.pids()) == 1
