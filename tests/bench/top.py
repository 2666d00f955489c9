"""`top --once -A` on 500 nodes and 4,000 GPU pods, in a cluster of its own"""

import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from kubectl_gpudebug.cluster.top.scrapes.fetch import CONCURRENCY
from tests.bed.host import BedError
from tests.bench.big_cluster import EXPORTERS, GPUS_A_NODE, NODES, Client, big_cluster
from tests.bench.measure import Measure
from tests.dcgm_exporter import PORT

_ROUNDS = 3


def measures():
    with big_cluster() as cluster:
        rounds = [[_seconds(step, cluster) for step in (_list, _fetch, _top, _doctor)] for _ in range(_ROUNDS)]
    list_s, fetch_s, top_s, doctor_s = map(statistics.median, zip(*rounds, strict=True))
    yield Measure(
        "against `kubectl get pods -A -o json` and the scrapes unparsed",
        top_s / (list_s + fetch_s),
        "x",
        at_most=2,
        basis=f"{top_s:.1f} s; {list_s:.1f} s and {fetch_s:.1f} s",
    )
    yield Measure("`doctor` there, against `top`", doctor_s / top_s, "x", at_most=1, basis=f"{doctor_s:.1f} s")


def _seconds(step, cluster):
    began_s = time.monotonic()
    step(cluster)
    return time.monotonic() - began_s


def _list(cluster):
    subprocess.run(
        ["kubectl", "get", "pods", "-A", "-o", "json"], env=cluster.env, stdout=subprocess.DEVNULL, check=True
    )


def _fetch(cluster):
    client = Client(cluster)
    paths = [f"/api/v1/namespaces/{EXPORTERS}/pods/exporter-{number}:{PORT}/proxy/metrics" for number in range(NODES)]
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        list(pool.map(lambda path: client.request("GET", path), paths))


def _doctor(cluster):
    report = cluster.plugin("doctor", check=True).stdout
    if f"dcgm-exporter is on {NODES} nodes" not in report or len(report.splitlines()) > 40:
        raise BedError(f"doctor's checklist is wrong or long\n{report[:3000]}")


def _top(cluster):
    done = cluster.plugin("top", "--once", "-A", check=True)
    rows = sum("trainer-" in line and "73%" in line for line in done.stdout.splitlines())
    if rows != NODES * GPUS_A_NODE:
        raise BedError(f"top showed the figures of {rows} pods\n{done.stdout[:1000]}\n{done.stderr[:1000]}")
