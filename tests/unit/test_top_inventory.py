"""Pods, nodes and claims as allocations, and which pods count as exporters."""

from datetime import UTC, datetime

import msgspec
import pytest

from kubectl_gpudebug.analysis.fleet.snapshot import Allocation
from kubectl_gpudebug.cluster.client.nodes import Node
from kubectl_gpudebug.cluster.top.inventory import inventory
from kubectl_gpudebug.cluster.top.objects import Claim, Pod
from kubectl_gpudebug.cluster.top.scope import Scope
from kubectl_gpudebug.cluster.top.scrapes.exporters import decode_pod, worth_asking
from kubectl_gpudebug.cluster.top.slices import Slice, offers
from tests.dcgm_exporter import LAYOUTS

GPU = "nvidia.com/gpu"
NOW = datetime(2026, 1, 1, 0, 5, tzinfo=UTC)


def container(name="main", limits=None, **fields):
    return {"name": name, "resources": {"limits": limits or {}}, **fields}


def manifest(limits=None, name="a", status=None, metadata=None, **spec):
    return {
        "metadata": {"name": name, "namespace": "ml", "creationTimestamp": "2026-01-01T00:00:00Z", **(metadata or {})},
        "spec": {"nodeName": "n", "containers": [container(limits=limits)], **spec},
        "status": status or {"phase": "Running"},
    }


def listed(*manifests, labels=None, claims=None, scope=None, slices=(), plugin="8"):
    node = {"metadata": {"name": "n", "labels": labels or {}}, "status": {"allocatable": {GPU: plugin, "cpu": "64"}}}
    pods = msgspec.convert(manifests, list[Pod])
    offered = offers(msgspec.convert(slices, list[Slice]))
    return inventory(scope or Scope(), pods, {"n": msgspec.convert(node, Node)}, claims, offered, NOW)


@pytest.mark.parametrize(
    ("limits", "labels", "expected"),
    [
        (
            {GPU: "2", "nvidia.com/mlnxnics": "1"},
            {f"{GPU}.replicas": "1", f"{GPU}.sharing-strategy": "none"},
            ("whole", 2, False),
        ),
        ({f"{GPU}.shared": "1"}, {}, ("shared", 1, True)),
        ({GPU: "1"}, {f"{GPU}.replicas": "4"}, ("shared", 1, True)),
        ({GPU: "1"}, {f"{GPU}.product": "Tesla-T4-SHARED"}, ("shared", 1, True)),
        ({GPU: "1"}, {"cloud.google.com/gke-gpu-sharing-strategy": "time-sharing"}, ("shared", 1, True)),
        ({GPU: "1", "nvidia.com/gpumem": "3k"}, {}, ("shared", 1, True)),
        ({"aliyun.com/gpu-mem": "12"}, {}, ("shared", None, True)),
        ({"nvidia.com/mig-1g.10gb": "2"}, {}, ("mig", 2, False)),
        ({"nvidia.com/mig-1g.10gb.shared": "1"}, {}, ("mig", 1, True)),
        ({GPU: "1"}, {f"{GPU}.product": "A100-SXM4-40GB-MIG-1g.5gb"}, ("mig", 1, False)),
    ],
)
def test_the_resource_and_the_nodes_labels_tell_what_a_pod_holds(limits, labels, expected):
    (allocation,) = listed(manifest(limits), labels=labels).pods[0].allocations

    assert (allocation.kind, allocation.count, allocation.shared) == expected


@pytest.mark.parametrize(("first", "expected"), [("2", 3), ("4", 5)])
def test_a_sidecars_gpus_add_and_an_init_containers_are_used_again(first, expected):
    before = [container("side", {GPU: "1"}, restartPolicy="Always"), container("init", {GPU: first})]

    fleet = listed(manifest({GPU: "2"}, initContainers=before))

    assert fleet.pods[0].allocations == (Allocation("whole", GPU, expected, ("side", "init", "main")),)
    assert (fleet.nodes[0].capacity, fleet.nodes[0].allocated, fleet.nodes[0].free) == (8, expected, 8 - expected)


def test_free_gpus_are_unknown_when_some_pods_are_out_of_view():
    assert listed(manifest({GPU: "1"}), scope=Scope("ml")).nodes[0].free is None


def test_a_pod_that_waits_has_its_reason_and_holds_gpus_once_it_has_a_node():
    unfit = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"}
    pulling = {"containerStatuses": [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]}

    fleet = listed(
        manifest({GPU: "4"}, "a", {"conditions": [unfit]}, nodeName=""),
        manifest({GPU: "1"}, "b", pulling),
        manifest({GPU: "1"}, "c", {"initContainerStatuses": [{"state": {"running": {}}}]}),
        manifest({}, "web", pulling),
    )

    assert [(each.name, each.reason, each.waiting_s) for each in fleet.pending] == [
        ("a", "Unschedulable", 300),
        ("b", "ImagePullBackOff", 300),
    ]
    assert ([(each.name, each.status) for each in fleet.pods], fleet.nodes[0].allocated) == ([("c", "Init")], 2)


def claiming(name="a"):
    status = {"phase": "Running", "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "made"}]}
    return manifest(name=name, status=status, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}])


def claim(**fields):
    return {("ml", "made"): msgspec.convert({"metadata": {}, **fields}, Claim)}


@pytest.mark.parametrize(
    "request_",
    [
        {"deviceClassName": "mig.nvidia.com", "count": 2},
        {"exactly": {"deviceClassName": "mig.nvidia.com", "count": 2}},
        {"firstAvailable": [{"deviceClassName": "mig.nvidia.com", "count": 2}]},
    ],
)
def test_a_claims_request_is_read_in_each_versions_form(request_):
    fleet = listed(claiming(), claims=claim(spec={"devices": {"requests": [request_]}}))

    assert fleet.pods[0].allocations == (Allocation("claim", "mig.nvidia.com", 2),)


def test_a_claim_of_two_pods_is_shared_and_counted_once_and_other_drivers_do_not_count():
    results = [{"driver": "gpu.nvidia.com"}, {"driver": "compute-domain.nvidia.com"}, {"driver": "dra.net"}]
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": [{"name": "a"}, {"name": "b"}]}

    fleet = listed(claiming("a"), claiming("b"), claims=claim(status=status))

    assert fleet.pods[1].allocations == (Allocation("claim", "gpu.nvidia.com", 1, shared=True),)
    assert fleet.nodes[0].allocated == 1


def device(**attributes):
    return {"attributes": {name: {"string": text} for name, text in {"productName": "H100", **attributes}.items()}}


def resource_slice(*devices, generation=1, driver="gpu.nvidia.com"):
    pool = {"name": "n", "generation": generation}
    return {"spec": {"driver": driver, "nodeName": "n", "pool": pool, "devices": devices}}


@pytest.mark.parametrize(
    ("slices", "capacity"),
    [
        ([resource_slice(device(), device()), resource_slice(device()), resource_slice({}, driver="dra.net")], 3),
        ([resource_slice(device(), generation=2), resource_slice(device(), device())], 1),
        ([resource_slice({"basic": device()})], 1),
        ([resource_slice(device(uuid="a"), device(parentUUID="a"), device(parentUUID="a"), device(type="vfio"))], 2),
        ([resource_slice({**device(), "consumesCounters": [{"counterSet": "gpu-0"}]})], None),
    ],
    ids=["several", "replaced", "v1beta1", "listed-twice", "partitionable"],
)
def test_a_node_with_no_device_plugin_and_no_pod_offers_what_its_slices_list(slices, capacity):
    (node,) = listed(slices=slices, plugin="0").nodes

    assert (node.model, node.capacity, node.free) == ("H100", capacity, capacity)


def test_claimed_devices_leave_the_rest_free_unless_claims_cannot_be_read_or_a_plugin_offers_them_too():
    held = claim(status={"allocation": {"devices": {"results": [{"driver": "gpu.nvidia.com"}]}}})

    def free(claims, plugin):
        return listed(claiming(), claims=claims, slices=[resource_slice(*[device()] * 4)], plugin=plugin).nodes[0].free

    assert (free(held, "0"), free(None, "0"), free(held, "4")) == (3, None, None)


def exporter(name="e", containers=({"name": "main"},), **metadata):
    return decode_pod(msgspec.Raw(msgspec.json.encode(manifest(name=name, metadata=metadata, containers=containers))))[
        1
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_of_dcgm_exporter_is_found(layout):
    found = exporter(labels=LAYOUTS[layout])

    assert (found.path, found.collection_interval_s) == ("/api/v1/namespaces/ml/pods/e:9400/proxy/metrics", 30)


@pytest.mark.parametrize(
    "setting", [{"args": ["-f", "x.csv", "-c", "5000"]}, {"env": [{"name": "DCGM_EXPORTER_INTERVAL", "value": "5000"}]}]
)
def test_an_exporters_own_port_and_interval_are_used(setting):
    ports = [{"name": "health", "containerPort": 80}, {"name": "gpu-metrics", "containerPort": 9500}]

    found = exporter(labels=LAYOUTS["helm"], containers=[container(ports=ports, **setting)])

    assert (found.port, found.collection_interval_s) == (9500, 5)


def test_a_crowd_of_labelled_pods_cannot_push_out_the_daemonsets():
    crowd = [exporter(f"a{number}", labels=LAYOUTS["helm"]) for number in range(50)]
    real = exporter("z", labels=LAYOUTS["helm"], ownerReferences=[{"kind": "DaemonSet", "name": "d"}])

    chosen = worth_asking([*crowd, real], {"n"})

    assert (chosen[0], len(chosen)) == (real, 8)
    assert worth_asking([real], {"other"}) == []
