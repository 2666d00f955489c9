"""Start-up, on a fresh pod each time, with the image on the node"""

import json
import subprocess
import time
from statistics import median

from tests.bed.images import DEBUG_IMAGE
from tests.bench.cluster import bench_namespace
from tests.bench.measure import Measure

ROUNDS = 5


def seconds_until(command, env, is_data):
    start = time.monotonic()
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        next(line for line in process.stdout if is_data(line))
        elapsed_s = time.monotonic() - start
        process.stdout.read()
    return elapsed_s


def measures():
    ours, bare = [], []
    with bench_namespace() as (cluster, namespace):
        kubectl = ["kubectl", "--namespace", namespace.name]
        for index in range(ROUNDS):
            pods = [namespace.start_pod(f"{name}-{index}") for name in ("ours", "bare")]
            for pod in pods:
                pod.wait_for_log("ready")
            attach = [
                "kubectl",
                "gpu-debug",
                "attach",
                "ours-" + str(index),
                *kubectl[1:],
                "--duration=1",
                "-o",
                "ndjson",
            ]
            ours.append(seconds_until(attach, cluster.env, lambda line: json.loads(line)["type"] == "call"))
            # What `kubectl debug` gives is a container that prints a line.
            debug = [*kubectl, "debug", f"bare-{index}", f"--image={DEBUG_IMAGE}", "--target=main", "--attach"]
            debug += ["--profile=sysadmin", "--", "sh", "-c", "for i in $(seq 100); do echo up; sleep 0.02; done"]
            bare.append(seconds_until(debug, cluster.env, lambda line: line == "up\n"))
    basis = f"{median(ours):.2f} s against {median(bare):.2f} s"
    yield Measure("first traced call, after kubectl debug's first line", median(ours) - median(bare), "s", 2, basis)
