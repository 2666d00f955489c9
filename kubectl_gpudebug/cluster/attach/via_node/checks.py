"""Whether the agent's Job could run in a namespace, and be used and removed. Nothing is created."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from kubectl_gpudebug.cluster.attach.debug_container import AGENT_COMMAND, is_privileged_root
from kubectl_gpudebug.cluster.attach.exec_stream import open_exec
from kubectl_gpudebug.cluster.attach.via_node.job import CONTAINER, NO_DEADLINE, AgentJob
from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.denials import explain_pod_security, missing_right
from kubectl_gpudebug.cluster.client.objects import Metadata, Object, Pod, PodList, PodSpec, pod_path, pods_path
from kubectl_gpudebug.cluster.client.rights import WAYS, role_commands
from kubectl_gpudebug.errors import GpuDebugError

USUAL_NAMESPACES = ("gpu-debug", "kube-system")  # those that tend to admit privileged pods

_ANOTHER = "Name a namespace that admits privileged pods with --agent-namespace."


class _JobSpec(Object, frozen=True):
    suspend: bool = False


class _Job(Object, frozen=True):
    spec: _JobSpec


def check_job(api: Api, job: AgentJob) -> list[str]:
    """Runs the checks at once. Raises the first refusal in their order, or returns their warnings."""
    stand_in = Pod(Metadata(job.name, job.namespace), PodSpec())
    later_requests: tuple[Callable[[], object], ...] = (
        lambda: api.get(pods_path(job.namespace), PodList, job.pod_query),
        lambda: api.get(pod_path(job.namespace, job.name), Pod),
        lambda: open_exec(api, stand_in, CONTAINER, AGENT_COMMAND).close(),
        lambda: api.patch(job.path, NO_DEADLINE, msgspec.Raw, dry_run=True),
        lambda: api.delete(job.path, dry_run=True),
    )
    with ThreadPoolExecutor(2 + len(later_requests)) as pool:
        checks = [pool.submit(_check_pod, api, job), pool.submit(_check_job_itself, api, job)]
        checks += [pool.submit(_check_allowed, request) for request in later_requests]
        try:
            return list(dict.fromkeys(warning for check in checks for warning in check.result()))
        except ApiError as error:
            raise explain_job_denial(error, job) from error


def explain_job_denial(error: ApiError, job: AgentJob) -> GpuDebugError:
    if error.status == 401 or error.status >= 500:
        return error
    if refusal := explain_pod_security(error, job.namespace, _ANOTHER):
        return refusal
    if right := missing_right(error):
        needed = [each for each in WAYS["via-node"] if each.place == "agent"]
        roles = role_commands("gpu-debug-via-node", needed, job.namespace)
        return right.refusal(job.namespace, f"Ask a cluster administrator to bind you to these roles:\n{roles}")
    if error.status == 404:
        return _refusal(f'there is no namespace "{job.namespace}"')
    return _refusal(f'namespace "{job.namespace}" refuses the agent\'s pod: {error.message}')


def _check_pod(api: Api, job: AgentJob) -> Sequence[str]:
    """A Job's own dry run passes even where its pod would be refused."""
    answer = api.create(pods_path(job.namespace), job.pod_manifest(), Pod, dry_run=True)
    spec = answer.body.spec
    policy = f'a mutating admission policy in namespace "{job.namespace}"'
    if added := [each.name for each in spec.containers if each.name != CONTAINER]:
        raise _refusal(f'{policy} adds container "{added[0]}" to the agent\'s pod, which then might never end')
    if not (spec.host_pid and spec.host_users and any(map(is_privileged_root, spec.containers))):
        raise _refusal(f"{policy} takes away the privileges of the agent's pod, and probes need them")
    return answer.warnings


def _check_job_itself(api: Api, job: AgentJob) -> Sequence[str]:
    answer = api.create(job.collection, job.manifest(), _Job, dry_run=True)
    if answer.body.spec.suspend:
        raise _refusal(f'namespace "{job.namespace}" suspends new Jobs, as a queue such as Kueue does')
    return answer.warnings


def _check_allowed(request: Callable[[], object]) -> Sequence[str]:
    """The object is not there yet, which the server says only after it has authorised the request."""
    try:
        request()
    except ApiError as error:
        if error.status != 404:
            raise
    return ()


def _refusal(cause: str) -> GpuDebugError:
    return GpuDebugError(cause, _ANOTHER, reason="admission")
