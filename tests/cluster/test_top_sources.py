"""`top`'s data from the real API server: its pod proxy, its watch, RBAC and DRA objects."""

import json

from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, load_context
from kubectl_gpudebug.cluster.top.feed import Feed
from kubectl_gpudebug.cluster.top.scope import Scope
from kubectl_gpudebug.cluster.top.survey import pod_counters, snapshot
from tests.bed.host import wait_for
from tests.bed.pods import SLEEP, pod_manifest
from tests.dcgm_exporter import LAYOUTS, PORT, Device, scrape, start_exporter

SILENT = "import socket, time; s = socket.create_server(('', 9400)); print('listening', flush=True); time.sleep(600)"


def api(namespace, user=None):
    return Api(load_context(ClusterFlags(namespace.name, kubeconfig=namespace.cluster.kubeconfig, as_user=user)))


def place(namespace, name, node, address=None, **options):
    """A running pod on a node that does not exist, where no other test's sources can speak for it.

    Kubernetes collects such a pod after 40 to 60 s, so all that is slow comes before.
    """
    spec = {"nodeName": f"{node}.{namespace.name}", **options.pop("spec", {})}
    namespace.apply(pod_manifest(name, SLEEP, spec=spec, **options))
    status = {"phase": "Running", **({"podIP": address, "podIPs": [{"ip": address}]} if address else {})}
    namespace.kubectl(
        "patch", "pod", name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
    )


def place_exporter(namespace, node, served_by):
    address = served_by.get()["status"]["podIP"]
    place(namespace, f"exporter-{node}", node, address, gpus=0, labels=LAYOUTS["gke"], ports=[{"containerPort": PORT}])


def grant(namespace, user, rights):
    """`rights` has a verb for each resource."""
    about = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": user}}
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": [verb]} for resource, verb in rights.items()]
    binding = {"roleRef": {"kind": "Role", "name": user}, "subjects": [{"kind": "User", "name": user}]}
    namespace.apply({**about, "kind": "Role", "rules": rules}, {**about, "kind": "RoleBinding", **binding})


def test_figures_come_through_the_proxy_and_a_dead_node_or_a_missing_right_costs_only_its_own(namespace):
    devices = [Device(0, name, namespace.name, node=namespace.name + name, utilization_pct=73) for name in "ab"]
    silent = namespace.start_pod("silent", ["python3", "-c", SILENT], gpus=0, wait=False)
    grant(namespace, "viewer", {"pods": "list"})
    grant(namespace, "reader", {"pods": "list", "pods/proxy": "get"})
    serving = start_exporter(namespace, scrape(devices))
    silent.wait_until_started()
    silent.wait_for_log("listening")
    for pod, node, server in (("a", "alive", serving), ("b", "dead", silent)):
        place_exporter(namespace, node, server)
        place(namespace, pod, node, labels={"job": pod})

    fleet = snapshot(api(namespace), Scope(namespace.name))

    a, b = fleet.pods
    busy = a.figures.utilization_pct
    assert (busy.value, busy.source, 30 <= busy.age_s < 60, b.gpus) == (73, "dcgm", True, ())
    assert [(note.id, note.nodes) for note in fleet.notes] == [("unreachable", (b.node,))]
    assert pod_counters(api(namespace), namespace.name, "a")[0].counters.tensor_active_pct.value == 36.5
    shown = namespace.plugin("top", "--once", "-l", "job=a", check=True)
    assert ("73%" in shown.stdout, len(shown.stdout.splitlines()), shown.stderr) == (True, 2, "")

    fleet = snapshot(api(namespace, "viewer"), Scope(namespace.name, "job=a"))
    assert [(pod.name, pod.allocations[0].count, pod.gpus) for pod in fleet.pods] == [("a", 1, ())]
    assert [note.id for note in fleet.notes] == ["nodes-forbidden", "proxy-forbidden"]
    assert snapshot(api(namespace, "reader"), Scope(namespace.name, "job=a")).pods[0].gpus


def claim(name, device_class):
    request = {"name": "device", "exactly": {"deviceClassName": device_class, "count": 2}}
    spec = {"devices": {"requests": [request]}}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec}


def test_the_feed_follows_pending_pods_claims_and_deletions(namespace):
    def using(name):
        return {"resourceClaims": [{"name": "device", "resourceClaimName": name}]}

    grant(namespace, "viewer", {"pods": "list"})
    with Feed(api(namespace), Scope(namespace.name)) as feed:

        def waiting():
            pending = feed.latest().pending
            return {pod.name: (pod.reason, pod.allocations[0].resource, pod.allocations[0].count) for pod in pending}

        namespace.apply(
            claim("gpus", "gpu.nvidia.com"),
            claim("nics", "rdma.example.com"),
            pod_manifest("greedy", SLEEP, gpus=999),
            *(pod_manifest(name, SLEEP, gpus=0, spec=using(name)) for name in ("gpus", "nics")),
        )
        expected = {"greedy": ("Unschedulable", "nvidia.com/gpu", 999), "gpus": ("Unschedulable", "gpu.nvidia.com", 2)}
        wait_for(lambda: waiting() == expected, "the pending pods")
        assert "Insufficient nvidia.com/gpu" in feed.latest().pending[1].message

        namespace.kubectl("delete", "pods", "--all", "--now")
        result = {"request": "device", "driver": "gpu.nvidia.com", "pool": "pool", "device": "gpu-0"}
        status = json.dumps({"status": {"allocation": {"devices": {"results": [result]}}}})
        namespace.kubectl("patch", "resourceclaim", "gpus", "--subresource=status", "--type=merge", "-p", status)
        place(namespace, "holder", "dra", gpus=0, spec=using("gpus"))

        def held():
            return [(pod.name, each.resource, each.count) for pod in feed.latest().pods for each in pod.allocations]

        wait_for(lambda: held() == [("holder", "gpu.nvidia.com", 1)] and not waiting(), "the allocated claim")

    fleet = snapshot(api(namespace, "viewer"), Scope(namespace.name))
    assert (fleet.pods[0].allocations[0].count, fleet.notes[0].id) == (None, "claims-forbidden")
