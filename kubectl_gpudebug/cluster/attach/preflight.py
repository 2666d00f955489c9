"""What can be known before the pod is changed. It matters, because an ephemeral container can never be removed.

A check raises its refusal, or returns its warnings.
"""

import contextlib
import logging
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from kubectl_gpudebug.cluster.attach.debug_container import (
    AGENT_COMMAND,
    inject,
    is_privileged_root,
    new_debug_container,
)
from kubectl_gpudebug.cluster.attach.exec_stream import open_exec
from kubectl_gpudebug.cluster.attach.memory_limit import pod_memory_limit_bytes
from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.containers import gpu_containers
from kubectl_gpudebug.cluster.client.denials import explain_denial, is_policy_denial
from kubectl_gpudebug.cluster.client.objects import Container, EphemeralContainer, Metadata, Object, Pod
from kubectl_gpudebug.errors import GpuDebugError

# The agent and its least reserve for the workload. The agent itself judges larger limits, by what is in use.
SMALLEST_POD_LIMIT_BYTES = 128 << 20
RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"

_FROM_THE_NODE = "With root on its node, you can trace the process there: kubectl gpu-debug attach --pid PID"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """The debug container that would serve a trace."""

    pod: Pod
    target: Container
    debugger: EphemeralContainer
    force: bool = False

    @property
    def reuses(self) -> bool:
        return self.debugger in self.pod.spec.ephemeral_containers


class RuntimeClass(Object, frozen=True):
    metadata: Metadata
    handler: str


def is_gvisor(runtime_class: str, handler: str) -> bool:
    return re.search("gvisor|runsc", f"{runtime_class} {handler}") is not None


def check_running(_: Api, plan: Plan) -> Sequence[str]:
    require_running(plan.pod, plan.target)
    return ()


def require_running(pod: Pod, target: Container) -> None:
    describe = f"See why with: kubectl describe pod {pod.kubectl_name}"
    if pod.metadata.deletion_timestamp:
        raise GpuDebugError(f'pod "{pod.name}" is being deleted', "Trace its replacement once that runs.")
    if pod.status.phase in ("Succeeded", "Failed"):
        raise GpuDebugError(
            f'pod "{pod.name}" has finished ({pod.status.phase}), so it has no process to trace',
            f"Read its log with: kubectl logs {pod.kubectl_name} -c {target.name}",
        )
    if pod.status.phase != "Running":
        raise GpuDebugError(f'pod "{pod.name}" is {pod.status.phase}, not running', describe)
    state = pod.status_of(target.name).state
    if not state.running:
        detail = state.waiting or state.terminated
        why = f" ({detail.reason})" if detail and detail.reason else ""
        raise GpuDebugError(f'container "{target.name}" of pod "{pod.name}" is not running{why}', describe)


def check_kind_of_pod(api: Api, plan: Plan) -> Sequence[str]:
    pod = plan.pod
    if "kubernetes.io/config.mirror" in pod.metadata.annotations:
        cause = f'"{pod.name}" is a static pod, which cannot have ephemeral containers'
    elif not pod.spec.host_users:
        cause = f'pod "{pod.name}" has its own user namespace (hostUsers: false), where BPF cannot load'
    else:
        return check_workload(api, plan)
    raise GpuDebugError(cause, _FROM_THE_NODE, reason="pod-kind")


def check_workload(_: Api, plan: Plan) -> Sequence[str]:
    pod = plan.pod
    if pod.spec.os and pod.spec.os.name != "linux":
        raise GpuDebugError(f'pod "{pod.name}" runs on {pod.spec.os.name}, and probes need Linux', "Name a Linux pod.")
    return () if plan.target in gpu_containers(pod) else [f'container "{plan.target.name}" does not ask for a GPU']


def check_runtime(api: Api, plan: Plan) -> Sequence[str]:
    name = handler = plan.pod.spec.runtime_class_name
    if name:
        with contextlib.suppress(ApiError):  # few users may read runtime classes; the name is then all there is
            handler = api.get(f"{RUNTIME_CLASSES}/{name}", RuntimeClass).handler
    if is_gvisor(name, handler):
        raise GpuDebugError(
            f'pod "{plan.pod.name}" runs in gVisor (runtime class "{name}"), which has no BPF probes',
            "Trace a copy of the workload that runs without this runtime class.",
        )
    return ()


def check_memory_limit(_: Api, plan: Plan) -> Sequence[str]:
    limit_bytes = pod_memory_limit_bytes(plan.pod)
    if limit_bytes is None or limit_bytes >= SMALLEST_POD_LIMIT_BYTES:
        return ()
    cause = (
        f'pod "{plan.pod.name}" is limited to {limit_bytes >> 20} MiB of memory, which the agent would share; '
        f"it needs a limit of at least {SMALLEST_POD_LIMIT_BYTES >> 20} MiB"
    )
    if plan.force:
        return [cause]
    raise GpuDebugError(
        cause, "Raise the limit. --force goes ahead, and may get the workload OOM-killed.", reason="memory-headroom"
    )


def check_admission(api: Api, plan: Plan) -> Sequence[str]:
    if plan.reuses:
        return ()
    try:
        answer = inject(api, plan.pod, plan.debugger, dry_run=True)
    except ApiError as error:
        raise explain_denial(error, plan.pod) from error
    admitted = [each for each in answer.body.spec.ephemeral_containers if each.name == plan.debugger.name]
    if not any(map(is_privileged_root, admitted)):
        raise GpuDebugError(
            "a mutating admission policy takes away the debug container's privileges, and probes need them",
            "Ask a cluster administrator to exempt ephemeral containers named gpu-debug-*.",
            reason="admission",
        )
    return answer.warnings


def check_exec(api: Api, plan: Plan) -> Sequence[str]:
    """Asks to exec in a container that does not exist.

    That passes through authorisation and admission before it fails with 400. An access review would miss policies
    against exec, and which verbs a websocket needs depends on the server's release.
    """
    absent = new_debug_container(plan.debugger.image, plan.target.name).name
    try:
        open_exec(api, plan.pod, absent, AGENT_COMMAND).close()
    except ApiError as error:
        if absent not in error.message or is_policy_denial(error):
            raise explain_denial(error, plan.pod) from error
    return ()


CHECKS: tuple[Callable[[Api, Plan], Sequence[str]], ...] = (
    check_kind_of_pod,
    check_runtime,
    check_running,
    check_memory_limit,
    check_admission,
    check_exec,
)


def preflight(api: Api, plan: Plan) -> list[str]:
    """Runs the checks at once. Raises the first refusal in their order, or returns all their warnings."""
    with ThreadPoolExecutor(len(CHECKS)) as pool:
        results = pool.map(lambda check: run_check(check, api, plan), CHECKS)
        return [warning for warnings in results for warning in warnings]


def run_check(check: Callable[[Api, Plan], Sequence[str]], api: Api, plan: Plan) -> Sequence[str]:
    try:
        warnings = check(api, plan)
    except GpuDebugError as error:
        _log.debug("preflight %s: %s refuses: %s", plan.pod.name, check.__name__, error.cause)
        raise
    _log.debug("preflight %s: %s passes", plan.pod.name, check.__name__)
    return warnings
