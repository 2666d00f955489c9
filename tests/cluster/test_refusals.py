"""Each refusal gives its cause and a next step, and leaves the pod alone wherever the cause can be foreseen."""

import base64
import json
import socket
import subprocess
import sys

import pytest
import yaml

from tests.bed.host import wait_for
from tests.bed.images import WORKLOAD_IMAGE
from tests.bed.pods import SLEEP, Pod, container, pod_manifest
from tests.bed.settings import NODE_NAME

DENYING_WEBHOOK = """
import http.server, json, ssl, sys, threading

class Deny(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = {"message": "rule 7: no privileged debuggers \\x1b[2J"}
        review["response"] = {"uid": review.pop("request")["uid"], "allowed": False, "status": status}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())

server = http.server.HTTPServer(("127.0.0.1", 0), Deny)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(*sys.argv[1:])
server.socket = tls.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def pod(namespace):
    return namespace.start_pod(command=SLEEP)


@pytest.fixture
def apply_cluster_wide(namespace):
    """Applies objects that deleting the namespace would not remove. They take its name."""
    kinds = []

    def apply(api_version, kind, **fields):
        kinds.append(kind)
        namespace.apply({"apiVersion": api_version, "kind": kind, "metadata": {"name": namespace.name}, **fields})

    yield apply
    namespace.cluster.kubectl("delete", ",".join(kinds), namespace.name, "--ignore-not-found")


def error_of(result):
    """The cause and the lines after it."""
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert "Traceback" not in result.stderr
    cause, _, next_step = result.stderr.partition("error: ")[2].partition("\n")
    assert next_step.replace("The pod was not changed.", "").strip(), result.stderr
    return cause, next_step


def refusal(pod, *arguments, **options):
    before = pod.get()["spec"]
    result = pod.namespace.plugin("attach", pod.name, "--duration", "1", *arguments, **options)
    assert pod.get()["spec"] == before
    return error_of(result)


def wait_until_refused(pod):
    """The API server takes a moment to load a new policy."""
    wait_for(lambda: pod.namespace.plugin("attach", pod.name, "--dry-run").returncode, "the policy to apply")


def only_in(namespace):
    return {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}


def rule(operation, resource):
    return {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}


@pytest.mark.parametrize(("target", "named"), [("absent", 'pod "absent"'), ("deploy/absent", 'deployment "absent"')])
def test_a_missing_target_is_named_with_its_namespace(namespace, target, named):
    cause, _ = error_of(namespace.plugin("attach", target))
    assert cause == f'there is no {named} in namespace "{namespace.name}"'


def test_an_unreachable_api_server_is_named(cluster, tmp_path):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{closed.getsockname()[1]}"
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        cause, _ = error_of(cluster.plugin("attach", "trainer", "--kubeconfig", tmp_path / "config"))
    assert f"cannot reach the API server {server}" in cause


def test_a_server_with_the_wrong_certificate_is_not_trusted(cluster, tmp_path):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["tls-server-name"] = "another.invalid"
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    cause, _ = error_of(cluster.plugin("attach", "trainer", "--kubeconfig", tmp_path / "config"))
    assert "is not trusted" in cause


def test_a_missing_or_malformed_image_is_refused(pod):
    cause, next_step = refusal(pod, env={"GPU_DEBUG_IMAGE": None})
    assert "no debug image" in cause
    assert "--image" in next_step
    assert "not a valid image name" in refusal(pod, "--image", "Not/An:image:")[0]


def test_an_ambiguous_or_unknown_container_lists_the_choices(namespace):
    pod = namespace.start_pod(command=SLEEP, sidecars=[container("second", SLEEP)])
    cause, next_step = refusal(pod)
    assert "several containers with GPUs" in cause
    assert "-c: main, second" in next_step
    assert 'no container "third"' in refusal(pod, "-c", "third")[0]


def test_a_completed_pod_is_refused(namespace):
    pod = namespace.start_pod(command=["true"])
    pod.wait_until(lambda state: state["status"]["phase"] == "Succeeded", "completion")
    assert "has finished" in refusal(pod)[0]


def test_a_pending_pod_is_refused(namespace):
    pod = namespace.start_pod(command=SLEEP, spec={"nodeSelector": {"no": "such-node"}}, wait=False)
    assert "is Pending" in refusal(pod)[0]


def test_a_pod_too_small_for_the_agent_is_refused(namespace):
    pod = namespace.start_pod(command=SLEEP, limits={"memory": "64Mi"})
    assert "limited to 64 MiB" in refusal(pod)[0]


def test_a_static_pod_is_refused(namespace):
    manifest = pod_manifest("static", SLEEP, gpus=0)
    manifest["metadata"]["namespace"] = namespace.name
    path = namespace.cluster.state.settings / "static-pods" / f"{namespace.name}.json"
    path.write_text(json.dumps(manifest))
    try:
        wait_for(lambda: namespace.get("pods")["items"], "the mirror pod")
        assert "static pod" in refusal(Pod(namespace, f"static-{NODE_NAME}"))[0]
    finally:
        path.unlink()


def test_a_sandboxed_pod_is_recognised_by_its_handler(namespace, apply_cluster_wide):
    apply_cluster_wide("node.k8s.io/v1", "RuntimeClass", handler="runsc")
    spec = {"runtimeClassName": namespace.name, "nodeSelector": {"has": "gvisor"}}
    assert "runs in gVisor" in refusal(namespace.start_pod(command=SLEEP, spec=spec, wait=False))[0]


def test_pod_security_refuses_when_enforced_and_warns_otherwise(namespace, pod):
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/warn=baseline")
    warning = 'warning: would violate PodSecurity "baseline:latest"'
    wait_for(lambda: warning in namespace.plugin("attach", pod.name, "--dry-run", check=True).stderr, "the warning")

    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=baseline")
    wait_until_refused(pod)
    cause, next_step = refusal(pod)
    assert f'namespace "{namespace.name}" enforces Pod Security "baseline"' in cause
    assert next_step.startswith("The pod was not changed.")


def test_each_missing_right_is_refused_with_a_role_that_grants_it(namespace, pod):
    def grant(role):
        namespace.kubectl("create", "rolebinding", role, f"--role={role}", "--user=oncall")

    def attempt():
        return namespace.plugin("attach", pod.name, "--as", "oncall", "--dry-run")

    assert 'cannot get resource "pods"' in refusal(pod, "--as", "oncall")[0]
    namespace.kubectl("create", "role", "read", "--verb=get", "--resource=pods")
    grant("read")
    for right in ("patch pods/ephemeralcontainers", "get pods/exec"):
        wait_for(lambda right=right: right in attempt().stderr, f"the refusal to {right}")
        cause, next_step = refusal(pod, "--as", "oncall")
        assert f'user "oncall" may not {right}' in cause
        assert "--agent-namespace NAME) would avoid this" in next_step
        assert 'may not create pods in namespace "kube-system"' in next_step
        _, *command = next(line for line in next_step.splitlines() if "create role" in line).split()
        namespace.kubectl(*command)
        grant(command[2])
    wait_for(lambda: attempt().returncode == 0, "the rights to apply")

    traced = namespace.plugin("attach", pod.name, "--as", "oncall", "--duration", "0.5")
    assert traced.returncode == 0, traced.stderr


def test_a_webhooks_denial_is_quoted_harmlessly(namespace, pod, apply_cluster_wide):
    settings = namespace.cluster.state.settings
    serve = [sys.executable, "-c", DENYING_WEBHOOK, settings / "server.crt", settings / "server.key"]
    command = namespace.cluster.node_command(*serve)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        webhook = {
            "name": "policy.example.com",
            "clientConfig": {
                "url": f"https://127.0.0.1:{int(server.stdout.readline())}/",
                "caBundle": base64.b64encode((settings / "ca.crt").read_bytes()).decode(),
            },
            "rules": [rule("UPDATE", "pods/ephemeralcontainers")],
            "namespaceSelector": only_in(namespace),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        apply_cluster_wide("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", webhooks=[webhook])
        wait_until_refused(pod)
        cause, _ = refusal(pod)
    assert '"policy.example.com" denied the request: rule 7: no privileged debuggers' in cause
    assert "\x1b" not in cause


def test_a_policy_against_exec_is_found_before_injecting(namespace, pod, apply_cluster_wide):
    group = "admissionregistration.k8s.io/v1"
    policy = {
        "matchConstraints": {"resourceRules": [rule("CONNECT", "pods/exec")], "namespaceSelector": only_in(namespace)},
        "validations": [{"expression": "false", "message": "no shells in production"}],
    }
    apply_cluster_wide(group, "ValidatingAdmissionPolicy", spec=policy)
    binding = {"policyName": namespace.name, "validationActions": ["Deny"]}
    apply_cluster_wide(group, "ValidatingAdmissionPolicyBinding", spec=binding)
    wait_until_refused(pod)
    assert "no shells in production" in refusal(pod)[0]


def test_an_image_that_cannot_be_pulled_is_explained_and_a_retry_adds_no_entry(namespace, pod):
    for _ in range(2):
        result = namespace.plugin("attach", pod.name, "--image", "localhost/absent:dev")
        cause, next_step = error_of(result)
        assert 'cannot start image "localhost/absent:dev"' in cause
        assert "imagePullSecrets" in next_step
        assert "keeps its entry" in next_step
    assert len(pod.get()["spec"]["ephemeralContainers"]) == 1
    assert pod.status()["ready"]


def test_an_image_without_the_agent_is_explained(namespace, pod):
    cause, next_step = error_of(namespace.plugin("attach", pod.name, "--image", WORKLOAD_IMAGE))
    assert "gpu-debug" in cause
    assert "kubectl gpu-debug image build --push" in next_step
