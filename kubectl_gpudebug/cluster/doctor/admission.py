"""Whether the cluster would let the agent in: to the pod, or to a pod of its own on the node."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from kubectl_gpudebug.analysis.model.checklist import Check, Status
from kubectl_gpudebug.cluster.attach import preflight
from kubectl_gpudebug.cluster.attach.debug_container import (
    NAME_PREFIX,
    PRIVILEGED_ROOT,
    is_privileged_root,
    new_debug_container,
)
from kubectl_gpudebug.cluster.attach.via_node.checks import USUAL_NAMESPACES, check_job
from kubectl_gpudebug.cluster.attach.via_node.job import CONTAINER, AgentJob
from kubectl_gpudebug.cluster.client.api import ApiError
from kubectl_gpudebug.cluster.client.denials import explain_pod_security, forbidden_by_level, missing_right
from kubectl_gpudebug.cluster.client.objects import Pod, pods_path
from kubectl_gpudebug.cluster.doctor.scope import Scope, ask_for, bounded, from_error
from kubectl_gpudebug.cluster.monitor.objects import Part
from kubectl_gpudebug.errors import GpuDebugError

_ENFORCE = "pod-security.kubernetes.io/enforce"
_EXEMPTION = "Ask a cluster administrator for an exemption, or use --via node."
_NAME_A_POD = "Name a TARGET, for a dry run of the debug container itself."


def check_admission(scope: Scope) -> Iterator[Check]:
    if not (plan := scope.plan):
        yield _of_namespace(scope)
        return
    for id, check, passed in (
        ("admission", preflight.check_admission, "the pod admits the privileged debug container"),
        ("exec", preflight.check_exec, "nothing forbids exec into it"),
    ):
        try:
            warnings = check(scope.api, plan)
        except GpuDebugError as error:
            if error.reason == "rights":
                yield Check(id, "unknown", bounded(f"policies cannot be tried, since {error.cause}"))
            else:
                refused = error.reason == "admission" or (isinstance(error, ApiError) and error.status == 403)
                yield from_error(id, "fail" if refused else "unknown", error)
        else:
            yield Check(id, "warn" if warnings else "pass", bounded("; ".join([passed, *warnings])))


def _of_namespace(scope: Scope) -> Check:
    """A dry run also knows the cluster's default level and its exemptions, which the label does not."""
    namespace = scope.namespace
    container = {"name": CONTAINER, "image": scope.image, "securityContext": PRIVILEGED_ROOT}
    pod = {"metadata": {"generateName": NAME_PREFIX}, "spec": {"containers": [container]}}
    try:
        admitted = scope.api.create(pods_path(namespace), pod, Pod, dry_run=True).body
    except ApiError as error:
        if refusal := explain_pod_security(error, namespace, _EXEMPTION):
            return from_error("admission", "fail", refusal)
        if error.status == 404:
            return Check("namespace", "fail", f'there is no namespace "{namespace}"', "Name another with -n.")
        why = "you may not create pods" if missing_right(error) else error.message
        return _by_label(scope, bounded(why))
    if not any(map(is_privileged_root, admitted.spec.containers)):
        return Check("admission", "warn", "a mutating policy takes away a new pod's privileges", _NAME_A_POD)
    detail = f'namespace "{namespace}" admits a privileged pod; policies on ephemeral containers show with a TARGET'
    return Check("admission", "pass", detail)


def _by_label(scope: Scope, why: str) -> Check:
    try:
        stored = Part("Namespace", scope.namespace).read(scope.api)
    except ApiError:
        stored = None
    level = stored.metadata.labels.get(_ENFORCE) if stored else None
    if level in ("baseline", "restricted"):
        return from_error("admission", "fail", forbidden_by_level(scope.namespace, level, _EXEMPTION))
    label = "does not forbid privileged containers" if stored else "cannot be read"
    detail = f"the namespace's Pod Security label {label}, and a dry run was refused: {why}"
    return Check("admission", "unknown", detail, _NAME_A_POD)


def check_via_node(scope: Scope) -> tuple[Check, str | None]:
    """Also returns the namespace in which it would work."""
    chosen = scope.agent_namespace or (scope.namespace if scope.from_node else None)
    namespaces = [chosen] if chosen else list(dict.fromkeys((scope.namespace, *USUAL_NAMESPACES)))
    name = new_debug_container(scope.image, "").name
    node = scope.plan.pod.spec.node_name if scope.plan else ""

    def obstacle(namespace: str) -> GpuDebugError | None:
        try:
            check_job(scope.api, AgentJob(name, namespace, node, scope.image, scope.pull_secrets))
        except GpuDebugError as error:
            return error
        return None

    with ThreadPoolExecutor() as pool:
        obstacles = dict(zip(namespaces, pool.map(obstacle, namespaces), strict=True))
    errors = [error for error in obstacles.values() if error]
    if works := next((namespace for namespace, error in obstacles.items() if not error), None):
        return Check("via-node", "pass", f"dry runs pass for --via node --agent-namespace {works}"), works
    if fault := next((error for error in errors if error.reason not in ("rights", "admission")), None):
        return from_error("via-node", "unknown", fault), None
    status: Status = "fail" if scope.from_node else "warn"
    detail = "\n".join(["--via node would not work:", *(bounded(error.cause) for error in errors)])
    fix = errors[0].next_step
    if errors[-1].reason == "rights":
        fix = ask_for(["via-node"], scope.namespace, "--agent-namespace", namespaces[-1])
    elif errors[0].reason == "rights":
        fix = ask_for(["via-node"], scope.namespace)
    return Check("via-node", status, detail, fix), None
