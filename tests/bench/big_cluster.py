"""A large cluster's objects in a real API server. Its nodes are only objects, and one process plays their exporters.

That process is `python -m tests.bench.big_cluster`, inside the cluster's network namespace.
"""

import contextlib
import http.client
import http.server
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from kubectl_gpudebug.cluster.client.credentials import load_credentials
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, load_context
from tests.bed import lifecycle
from tests.bed.cluster import Cluster, default_folder
from tests.bed.host import ROOT, BedError
from tests.bed.pods import Namespace, pod_manifest
from tests.dcgm_exporter import LAYOUTS, PORT, Device, scrape

NODES = 500
GPUS_A_NODE = 8
EXPORTERS = "gpu-operator"
_TEAMS = 10
_SUBNET = "10.89"


class Client:
    """Plain requests over one kept connection a thread."""

    def __init__(self, cluster):
        context = load_context(ClusterFlags(kubeconfig=cluster.kubeconfig))
        self._address, self._tls = urlsplit(context.cluster.server).netloc, load_credentials(context).tls
        self._own = threading.local()

    def request(self, method, path, body=None):
        if not hasattr(self._own, "connection"):
            self._own.connection = http.client.HTTPSConnection(self._address, context=self._tls)
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        self._own.connection.request(method, path, body and json.dumps(body), {"Content-Type": media_type})
        response = self._own.connection.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise BedError(f"{method} {path}: {answer[:500]}")
        return answer


@contextlib.contextmanager
def big_cluster():
    """Always a cluster of its own, since the objects would swamp one that is in use."""
    default_folder().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="big-", dir=default_folder().parent) as folder:
        cluster = Cluster(Path(folder, "cluster"))
        exporters = None
        try:
            lifecycle.up(cluster)
            _freeze_controllers(cluster)
            _populate(cluster)
            cluster.on_node("ip", "route", "add", "local", f"{_SUBNET}.0.0/16", "dev", "lo")
            command = cluster.node_command("env", f"PYTHONPATH={ROOT}", sys.executable, "-m", __name__)
            exporters = subprocess.Popen(command, stdout=subprocess.PIPE, env=cluster.env)
            exporters.stdout.readline()
            yield cluster
        finally:
            lifecycle.down(cluster)
            if exporters:
                exporters.communicate()


def _freeze_controllers(cluster):
    """They would find the nodes dead, and spend both cores on evicting their pods."""
    node = cluster.state.node_pid.read_text()
    for pid in Path(f"/proc/{node}/task/{node}/children").read_text().split():
        if Path(f"/proc/{pid}/comm").read_text().startswith(("kube-controller", "kube-scheduler")):
            os.kill(int(pid), signal.SIGSTOP)


def _populate(cluster):
    for name in (EXPORTERS, *(f"team-{team}" for team in range(_TEAMS))):
        Namespace(cluster, name).create()
    client = Client(cluster)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: _add_node(client, number), range(NODES)))


def _add_node(client, number):
    name, resources = f"gpu-{number}", {"cpu": "96", "pods": "110", "nvidia.com/gpu": str(GPUS_A_NODE)}
    status = {"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]}
    labels = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
    client.request("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
    spec = {"nodeName": name}
    ports = [{"name": "metrics", "containerPort": PORT}]
    exporter = pod_manifest(f"exporter-{number}", labels=LAYOUTS["operator"], gpus=0, ports=ports, spec=spec)
    _add_pod(client, EXPORTERS, exporter, {"podIP": _address(number), "podIPs": [{"ip": _address(number)}]})
    for device in _devices(number):
        _add_pod(client, device.namespace, pod_manifest(device.pod, labels={"app": "trainer"}, spec=spec), {})


def _add_pod(client, namespace, manifest, status):
    path = f"/api/v1/namespaces/{namespace}/pods"
    client.request("POST", path, manifest)
    running = {"name": "main", "ready": True, "state": {"running": {}}, "image": "x", "imageID": "x", "restartCount": 0}
    status = {"phase": "Running", "containerStatuses": [running], **status}
    client.request("PATCH", f"{path}/{manifest['metadata']['name']}/status", {"status": status})


def _address(number):
    return f"{_SUBNET}.{number // 250}.{number % 250 + 1}"


def _devices(number):
    namespace = f"team-{number % _TEAMS}"
    return [
        Device(index, f"trainer-{number}-{index}", namespace, node=f"gpu-{number}", utilization_pct=73)
        for index in range(GPUS_A_NODE)
    ]


def _serve():
    scrapes = {_address(number): scrape(_devices(number)).encode() for number in range(NODES)}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = scrapes[self.connection.getsockname()[0]]
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    server = Server(("", PORT), Handler)
    print("serving", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    _serve()
