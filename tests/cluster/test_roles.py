"""Each role of `doctor --rbac` is enough, and each verb in it is needed, under the real authoriser."""

import contextlib
import json

import pytest

from kubectl_gpudebug.cluster.attach.targets import find_pods, parse_reference
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags
from kubectl_gpudebug.cluster.client.rights import WAYS
from kubectl_gpudebug.cluster.doctor.run_checks import Question, examine
from kubectl_gpudebug.cluster.history.pod_history import read_history
from kubectl_gpudebug.cluster.monitor.install import install
from kubectl_gpudebug.cluster.monitor.status import find_monitors, namespaces_with_monitors, survey
from kubectl_gpudebug.cluster.monitor.uninstall import plan_removal
from kubectl_gpudebug.cluster.top.pods import PodList
from kubectl_gpudebug.cluster.top.reader import Reader
from kubectl_gpudebug.cluster.top.scope import Scope
from kubectl_gpudebug.cluster.top.survey import pod_counters, snapshot
from kubectl_gpudebug.commands.option_groups import Route, Via
from kubectl_gpudebug.commands.progress import SilentProgress
from kubectl_gpudebug.commands.tracing import FoundPod
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor.manifest.objects import manifests
from kubectl_gpudebug.monitor.manifest.settings import NodeRequirement, Settings
from kubectl_gpudebug.records.control import TraceRequest
from tests.bed.host import wait_for
from tests.bed.images import DEBUG_IMAGE
from tests.bed.pods import SLEEP, Namespace, pod_manifest
from tests.cluster.granting import Grants, api_as
from tests.cluster.test_monitor_install import NOWHERE, POD_MONITORS
from tests.cluster.test_top_sources import claim
from tests.dcgm_exporter import Device, scrape, start_exporter


@pytest.fixture
def other(namespace):
    """Named as no search for exporters would guess, so only its role can lead there."""
    other = Namespace(namespace.cluster, f"{namespace.name}-2")
    other.create()
    yield other
    other.delete()


@pytest.fixture
def grants(namespace, other):
    grants = Grants(namespace, other)
    yield grants
    grants.remove()


def works(use, api):
    try:
        return bool(use(api))
    except GpuDebugError as error:
        if not any(word in error.cause for word in ("forbidden", "may not")):
            raise
        return False


def assert_each_is_needed(grants, way, holder, uses, *, besides=()):
    """`uses` maps what a right serves to a use of it, and "" to the command itself."""
    release = holder.get("/version", dict)
    version = int(release["major"]), int(release["minor"].rstrip("+"))
    assert [serves for serves, use in uses.items() if not works(use, holder)] == []
    tried = [right for right in WAYS[way] if right not in besides and right.since <= version]
    assert [right for right in tried if works(uses[right.serves], grants.all_but(way, right))] == []


def run_as(namespace, api, *arguments):
    done = namespace.plugin(*arguments, "--as", api.context.user.as_user)
    assert done.returncode == 0, done.stderr
    return done


def find(api, target="trainer"):
    return find_pods(api, parse_reference(target))[0]


def preflight(api, route):
    FoundPod(api, find(api), None, DEBUG_IMAGE, route).plan(TraceRequest(), SilentProgress()).check()
    return True


def test_the_roles_for_tracing_in_the_pod_and_from_the_node(namespace, other, grants):
    namespace.start_pod(command=SLEEP)

    holder = grants.printed("attach")
    assert_each_is_needed(grants, "attach", holder, {"": lambda api: preflight(api, Route())})
    run_as(namespace, holder, "attach", "trainer", "--duration", "0.3")

    holder = grants.printed("via-node")
    assert_each_is_needed(grants, "via-node", holder, {"": lambda api: preflight(api, Route(Via.node, other.name))})
    flags = ("--via", "node", "--agent-namespace", other.name)
    assert "Deleted job" in run_as(namespace, holder, "attach", "trainer", "--duration", "0.3", *flags).stderr


def test_the_role_for_workloads_and_selectors(namespace, grants):
    labels = {"job": "a"}
    template = {"metadata": {"labels": labels}, "spec": pod_manifest()["spec"] | {"restartPolicy": "Always"}}
    idle = {"selector": {"matchLabels": labels}, "template": template, "replicas": 0}
    nowhere = {**template, "spec": template["spec"] | {"nodeSelector": {"no-such": "node"}}}
    job = {"selector": idle["selector"], "manualSelector": True, "suspend": True}
    specs = {
        "Deployment": idle,
        "StatefulSet": idle,
        "ReplicaSet": idle,
        "DaemonSet": {"selector": idle["selector"], "template": nowhere},
        "Job": job | {"template": {**template, "spec": pod_manifest()["spec"]}},
    }
    versions = dict.fromkeys(specs, "apps/v1") | {"Job": "batch/v1"}
    namespace.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "owner"}})
    # With an owner, no controller adopts the pod and then scales it away.
    uid = namespace.get("configmap", "owner")["metadata"]["uid"]
    pod = pod_manifest(command=SLEEP, labels=labels)
    pod["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid, "controller": True}
    ]
    namespace.apply(
        pod, *({"apiVersion": versions[k], "kind": k, "metadata": {"name": "a"}, "spec": specs[k]} for k in specs)
    )
    wait_for(lambda: find(api_as(namespace)).status.phase == "Running", "the pod to run")

    holder = grants.printed("workloads")
    uses = {f"{k}/NAME": lambda api, k=k: find(api, f"{k}/a") for k in ("deploy", "sts", "rs", "ds", "job")}
    assert_each_is_needed(grants, "workloads", holder, uses | {"": uses["job/NAME"]}, besides=WAYS["attach"])
    run_as(namespace, holder, "attach", "sts/a", "--dry-run")
    run_as(namespace, holder, "explain", "-l", "job=a", "--dry-run")


def test_the_roles_for_explain_and_top(namespace, other, grants, monkeypatch):
    monkeypatch.setattr("kubectl_gpudebug.cluster.top.scrapes.exporters.SOURCE_NAMESPACES", (other.name,))
    monkeypatch.setattr("kubectl_gpudebug.cluster.top.reader._WATCH_S", 1)
    pod = namespace.start_pod(wait=False)
    using = {"resourceClaims": [{"name": "device", "resourceClaimName": "gpus"}]}
    namespace.apply(claim("gpus", "gpu.nvidia.com"), pod_manifest("claimant", SLEEP, gpus=0, spec=using))
    start_exporter(other, scrape([Device(0, "trainer", namespace.name)]))
    pod.wait_until_started()

    def history_has(what):
        return lambda api: not any(f"{what} could not" in note for note in read_history(api, find(api), "main").notes)

    holder = grants.printed("explain")
    uses = {
        "the pod's warning events": history_has("events"),
        "errors in the pod's log": history_has("log"),
        "DCGM's counters": lambda api: pod_counters(api, namespace.name, "trainer"),
    }
    assert_each_is_needed(grants, "explain", holder, uses, besides=WAYS["attach"])
    assert "needs the right" not in run_as(namespace, holder, "explain", "trainer", "--duration", "1").stdout

    for way, scope in (("top", Scope(namespace.name)), ("top-all", Scope())):

        def reads(what, scope=scope):
            return lambda api: f"{what}-forbidden" not in [note.id for note in snapshot(api, scope).notes]

        def watches(api, scope=scope):
            with contextlib.closing(Reader(api)) as reader:
                PodList(reader, scope).watch(on_contact=lambda: None)
            return True

        def has_figures(api, scope=scope):
            return any(pod.gpus for pod in snapshot(api, scope).pods if pod.namespace == namespace.name)

        uses = {
            "": lambda api, scope=scope: snapshot(api, scope).pods,
            "changes as they happen": watches,
            "telling a DRA claim's GPUs from other devices": reads("claims"),
            "capacities, and telling a share from a whole GPU": reads("nodes"),
            "the capacities of DRA nodes": reads("slices"),
            "GPU figures": has_figures,
        }
        holder = grants.printed(way)
        assert_each_is_needed(grants, way, holder, uses | ({"top POD": find} if way == "top" else {}))
        run_as(namespace, holder, "top", "--once")
    shown = json.loads(run_as(namespace, holder, "top", "-A", "-o", "json").stdout)
    assert any(pod["gpus"] for pod in shown["pods"] if pod["namespace"] == namespace.name)


@pytest.mark.usefixtures("pod_monitors_alone")
def test_the_roles_for_the_monitor(cluster, namespace, other, grants):
    nowhere = (NodeRequirement(NOWHERE[1], "Exists"),)
    holder = grants.printed("monitor")
    tried = []

    def needs(chosen, use):
        rights = [right for right in WAYS["monitor"] if right not in tried and chosen(right)]
        besides = set(WAYS["monitor"]) - set(rights)
        assert_each_is_needed(grants, "monitor", holder, {right.serves: use for right in rights}, besides=besides)
        tried.extend(rights)

    def installs(api, **choices):
        warnings = []
        lines = install(api, Settings(DEBUG_IMAGE, namespace.name, nowhere, **choices), warnings.append, dry_run=True)
        return lines and not warnings

    try:
        namespace.apply(POD_MONITORS)
        path = "/apis/monitoring.coreos.com/v1"
        wait_for(lambda: cluster.kubectl("get", "--raw", path, check=False).returncode == 0, "PodMonitors")
        needs(lambda right: right.verb in ("get", "create", "patch"), lambda api: installs(api, pod_monitor=True))
        other.plugin("monitor", "install", *NOWHERE, check=True)  # whose pods the holder may not list
        assert other.name in run_as(namespace, holder, "monitor", "install", *NOWHERE, "--pod-monitor").stderr
        needs(lambda right: right.verb == "delete", lambda api: len(plan_removal(api, namespace.name, print)) == 3)
        run_as(namespace, holder, "monitor", "uninstall", "--no-wait")
    finally:
        cluster.kubectl("delete", "crd", POD_MONITORS["metadata"]["name"])
    wait_for(lambda: not find_monitors(holder, namespace.name), "the monitor to go")

    def refusal(api):
        return find_monitors(api, namespace.name)[0].problem

    on_the_node = (NodeRequirement("kubernetes.io/hostname", "In", ("node1",)),)
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=baseline")
    wait_for(lambda: "Pod Security" in namespace.plugin("monitor", "install", "--dry-run").stderr, "the label")
    namespace.apply(*manifests(Settings(DEBUG_IMAGE, namespace.name, on_the_node), with_namespace=False))
    try:
        wait_for(lambda: refusal(holder), "its pod to be refused")
        needs(lambda right: right.place == "namespace", refusal)
        needs(lambda right: right.resource == "nodes", lambda api: survey(api, []).unmonitored_gpu_nodes)
        needs(lambda right: right.resource == "daemonsets.apps", namespaces_with_monitors)
    finally:
        namespace.kubectl("delete", "daemonsets", "--all", "--wait=false")
    assert set(tried) == set(WAYS["monitor"])


def test_the_role_for_doctor(cluster, namespace, grants):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": namespace.name}}
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=baseline")
    namespace.kubectl("create", "role", "read", "--verb=get", "--resource=pods")
    namespace.kubectl("create", "rolebinding", "read", "--role=read", "--group=system:authenticated")

    def knows(id, *targets):
        def use(api):
            flags = ClusterFlags(namespace.name, kubeconfig=cluster.kubeconfig, as_user=api.context.user.as_user)
            found = (examine(Question(flags, target, None, DEBUG_IMAGE)).checks for target in targets)
            return all(check.status != "unknown" for checks in found for check in checks if check.id == id)

        return use

    try:
        spec = {"runtimeClassName": namespace.name, "nodeSelector": {"no-such": "node"}}
        namespace.apply(runtime | {"handler": "nvidia"}, pod_manifest(command=SLEEP, spec=spec))
        uses = {
            "the namespace's Pod Security level": knows("admission", None),
            "the nodes' kernels, architectures, GPUs and images": knows("kernel", None),
            "finding sandboxes": knows("runtime", None, parse_reference("trainer")),
        }
        assert_each_is_needed(grants, "doctor", grants.printed("doctor"), uses)
    finally:
        cluster.kubectl("delete", "runtimeclass", namespace.name)
