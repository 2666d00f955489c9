"""The decisions that are made from a pod's spec and status alone."""

import msgspec
import pytest

from kubectl_gpudebug.agent.guard import budget
from kubectl_gpudebug.cluster.attach import preflight
from kubectl_gpudebug.cluster.attach.debug_container import find_reusable, new_debug_container
from kubectl_gpudebug.cluster.attach.image_name import parse_image
from kubectl_gpudebug.cluster.attach.memory_limit import pod_memory_limit_bytes
from kubectl_gpudebug.cluster.attach.targets import Selector, parse_reference
from kubectl_gpudebug.cluster.client.containers import choose_container
from kubectl_gpudebug.cluster.client.objects import Pod
from kubectl_gpudebug.errors import GpuDebugError

GPU = {"nvidia.com/gpu": "1"}


def container(name, limits=None, **fields):
    return {"name": name, "resources": {"limits": limits or {}}, **fields}


def pod(*containers, status=None, metadata=None, **spec):
    spec = {"containers": containers or [container("main", GPU)], **spec}
    return msgspec.convert({"metadata": {"name": "p", **(metadata or {})}, "spec": spec, "status": status or {}}, Pod)


def plan(pod, force=False):
    return preflight.Plan(pod, pod.spec.containers[0], new_debug_container("image", "main"), force)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("x", "pod/x"),
        ("po/x", "pod/x"),
        ("deploy/x", "deployment/x"),
        ("Deployments.v1.apps/x", "deployment/x"),
        ("job.batch/x", "job/x"),
        ("sts/x", "statefulset/x"),
        ("ds/x", "daemonset/x"),
    ],
)
def test_kubectl_spellings_of_a_type_are_understood(text, meaning):
    assert str(parse_reference(text)) == meaning


@pytest.mark.parametrize("text", ["", "svc/x", "deploy/", "pod/../secrets", "a b", "x?watch=1"])
def test_a_malformed_target_is_refused(text):
    with pytest.raises(ValueError, match="is not"):
        parse_reference(text)


def test_a_selector_keeps_its_expressions():
    terms = [{"key": "b", "operator": "NotIn", "values": ["1", "2"]}, {"key": "c", "operator": "DoesNotExist"}]
    selector = msgspec.convert({"matchLabels": {"a": "1"}, "matchExpressions": terms}, Selector)
    assert str(selector) == "a=1,b notin (1,2),!c"


@pytest.mark.parametrize(
    "resources",
    [
        {"limits": GPU},
        {"limits": {"nvidia.com/gpu.shared": "1"}},
        {"limits": {"nvidia.com/mig-1g.10gb": "2"}},
        {"claims": [{"name": "gpu"}]},
    ],
)
def test_the_container_with_a_gpu_is_chosen_over_its_sidecars(resources):
    sidecars = container("zero", {"nvidia.com/gpu": "0"}), container("nic", {"nvidia.com/hostdev": "1"})
    assert choose_container(pod(*sidecars, {"name": "main", "resources": resources}), None).name == "main"


def test_a_native_sidecar_can_be_the_gpu_container_and_an_init_container_cannot():
    init = [container("setup", GPU), container("server", GPU, restartPolicy="Always")]
    assert choose_container(pod(container("main"), initContainers=init), None).name == "server"


def test_several_gpu_containers_need_a_choice():
    two = pod(container("a", GPU), container("b", GPU), container("log"))
    with pytest.raises(GpuDebugError) as refusal:
        choose_container(two, None)
    assert refusal.value.next_step == "Choose one with -c: a, b"
    assert choose_container(two, "b").name == "b"


@pytest.mark.parametrize(
    ("limits", "spec", "limit_bytes"),
    [
        (["1Gi", "500M"], {}, 2**30 + 500_000_000),
        (["1e9"], {}, 10**9),
        (["1Gi", "0"], {}, None),
        (["1Mi"], {"initContainers": [container("i")]}, None),
        (["1Mi"], {"initContainers": [container("i", {"memory": "1Gi"})]}, 2**30),
        (["1Mi"], {"initContainers": [container("i", {"memory": "1Mi"}, restartPolicy="Always")]}, 2 << 20),
        (["0"], {"resources": {"limits": {"memory": "2Gi"}}}, 2 << 30),
    ],
)
def test_the_pods_memory_limit_is_the_kubelets(limits, spec, limit_bytes):
    containers = [container(f"c{index}", {"memory": limit}) for index, limit in enumerate(limits)]
    assert pod_memory_limit_bytes(pod(*containers, **spec)) == limit_bytes


def test_preflight_refuses_no_limit_that_the_agent_could_accept():
    assert preflight.SMALLEST_POD_LIMIT_BYTES <= budget.AGENT_BYTES + budget._LEAST_RESERVE_BYTES


def test_force_turns_a_tiny_memory_limit_into_a_warning():
    tiny = pod(container("main", {"memory": "32Mi"}))
    with pytest.raises(GpuDebugError, match="32 MiB"):
        preflight.check_memory_limit(None, plan(tiny))
    assert "32 MiB" in preflight.check_memory_limit(None, plan(tiny, force=True))[0]


@pytest.mark.parametrize("image", ["a", "localhost/gpu-debug:dev", "R.io:5000/a/b_c:V1.2", "a/b@sha256:" + "0" * 64])
def test_valid_image_names_pass(image):
    assert image.startswith(parse_image(image).repository)


@pytest.mark.parametrize("image", ["Upper", "a b", "a:", "https://r.io/a", "a//b", "a@sha256:12", "a\n"])
def test_invalid_image_names_are_refused(image):
    with pytest.raises(GpuDebugError, match="not a valid image name"):
        parse_image(image)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}}, "static pod"),
        ({"hostUsers": False}, "user namespace"),
        ({"os": {"name": "windows"}}, "need Linux"),
    ],
)
def test_pods_that_cannot_hold_probes_are_refused(fields, cause):
    with pytest.raises(GpuDebugError, match=cause):
        preflight.check_kind_of_pod(None, plan(pod(**fields)))


@pytest.mark.parametrize(
    ("change", "state", "reused"),
    [
        ({}, {"running": {}}, True),
        ({}, {"waiting": {"reason": "ImagePullBackOff"}}, True),
        ({}, {"terminated": {"exitCode": 0}}, False),
        ({"image": "other"}, {"running": {}}, False),
        ({"targetContainerName": "other"}, {"running": {}}, False),
        ({"name": "debugger-1"}, {"running": {}}, False),
        ({"securityContext": {}}, {"running": {}}, False),
    ],
)
def test_only_our_own_live_container_for_the_same_job_is_reused(change, state, reused):
    entry = msgspec.to_builtins(new_debug_container("image", "main")) | change
    status = {"ephemeralContainerStatuses": [{"name": entry["name"], "state": state}]}
    assert bool(find_reusable(pod(ephemeralContainers=[entry], status=status), "image", "main")) is reused
