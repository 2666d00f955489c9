"""Waiting for things to happen to a pod."""

import contextlib
import math
import re
import time
from collections.abc import Iterator

from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.lookup import get_if_there
from kubectl_gpudebug.cluster.client.objects import Pod, pods_path
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.session.client import REBUILD

START_LIMIT_S = 600
PULL_DENIED = "image-access"
_WATCH_S = 30  # proxies drop streams that are idle for longer
_POLL_S = 0.2
_STATUS_LAG_S = 6.0  # how long the kubelet is given to report a container's exit

_PULL_ADVICE = (
    "Check the name, and that the node can pull it: an ephemeral container can use only the pod's own "
    "imagePullSecrets. The node keeps retrying; should the container start, it exits by itself."
)
_DENIED = re.compile(
    r"unauthorized|forbidden|authorization failed|authentication required|no basic auth|access denied|denied:",
    re.IGNORECASE,
)
_NO_PLATFORM = re.compile("no match for platform|no image found in (manifest list|image index)|no matching manifest")
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable")
_START_FAILURES = {
    "SignatureValidationFailed": "Sign the image as the node's policy requires.",
    "ErrImageNeverPull": "Load the image onto the node: a policy stops this pod from pulling it.",
    "InvalidImageName": "Give --image as REGISTRY/NAME:TAG.",
    "ImageInspectError": REBUILD,
    "CreateContainerConfigError": "Check for a policy that changes the container's security context.",
    "CreateContainerError": REBUILD,
    "RunContainerError": REBUILD,
}


def follow(api: Api, pod: Pod, limit_s: float) -> Iterator[Pod | None]:
    """The pod's state now and at each change until the time is up, or None once it is gone or going."""
    deadline = time.monotonic() + limit_s
    while (left_s := deadline - time.monotonic()) > 0:
        for state in _states(api, pod, min(math.ceil(left_s), _WATCH_S)):
            if state is None or state.metadata.uid != pod.metadata.uid or state.metadata.deletion_timestamp:
                yield None
                return
            yield state
        time.sleep(_POLL_S)


def _states(api: Api, pod: Pod, duration_s: int) -> Iterator[Pod | None]:
    now = get_if_there(api, pod.path, Pod)
    yield now
    if now is None:
        return
    query = {"fieldSelector": f"metadata.name={pod.name}", "resourceVersion": now.metadata.resource_version}
    with contextlib.suppress(GpuDebugError):  # without the right to watch, or if the watch breaks, `follow` polls
        yield from api.watch(pods_path(pod.metadata.namespace), Pod, query, duration_s)


def await_running(api: Api, pod: Pod, container: str, image: str) -> Pod:
    for current in follow(api, pod, START_LIMIT_S):
        if current is None or current.status.phase in ("Succeeded", "Failed"):
            raise GpuDebugError(
                f'pod "{pod.name}" ended while the debug container was starting', "Trace a pod that is running."
            )
        if has_started(current, container, image, _PULL_ADVICE, _denial_advice(pod)):
            return current
    raise GpuDebugError(
        f"the debug container did not start within {START_LIMIT_S // 60} minutes",
        f"See why with: kubectl describe pod {pod.kubectl_name}",
    )


def _denial_advice(pod: Pod) -> str:
    secrets = ", ".join(f'"{secret.name}"' for secret in pod.spec.image_pull_secrets if secret.name)
    ways = [
        "Push the image where this pod's own image comes from: kubectl gpu-debug image build --push REPOSITORY",
        *([f"Add the registry's login to {secrets}. The node keeps retrying."] if secrets else []),
        "Trace with --via node, and give --agent-pull-secret a docker-registry secret for this registry.",
    ]
    return (
        "An ephemeral container can use only the pod's own imagePullSecrets, which cannot be changed, "
        f"and this pod has {secrets or 'none'}. If the image's name is right, do one of these:"
    ) + "".join(f"\n  - {way}" for way in ways)


def has_started(pod: Pod, container: str, image: str, pull_advice: str, denial_advice: str | None = None) -> bool:
    """Raises if the container will not start."""
    state = pod.status_of(container).state
    if failure := _exit_of(pod, container):
        raise failure
    if state.waiting and state.waiting.reason in _PULL_FAILURES:
        if _NO_PLATFORM.search(state.waiting.message):
            pull_advice = REBUILD
        elif _DENIED.search(state.waiting.message):
            answer = state.waiting.message.rpartition(f'"{image}": ')[2]  # each layer of the runtime names the image
            raise GpuDebugError(
                f'the registry does not let node "{pod.spec.node_name}" pull "{image}": {answer}',
                denial_advice or pull_advice,
                reason=PULL_DENIED,
            )
    next_steps = dict.fromkeys(_PULL_FAILURES, pull_advice) | _START_FAILURES
    if state.waiting and state.waiting.reason in next_steps:
        raise GpuDebugError(
            f'node "{pod.spec.node_name}" cannot start image "{image}" '
            f"({state.waiting.reason}): {state.waiting.message}",
            next_steps[state.waiting.reason],
            reason="image",
        )
    return state.running is not None


def _exit_of(pod: Pod, container: str) -> GpuDebugError | None:
    if not (ended := pod.status_of(container).state.terminated):
        return None
    cause = f"the debug container exited with code {ended.exit_code} ({ended.reason}) {ended.message}".strip()
    if ended.exit_code == 0:
        next_step = "It does that when left unused, as while this command is suspended. Run the command again."
        return GpuDebugError(cause, f"{next_step} If it happens at once: {REBUILD}", reason="debugger-exited")
    if "exec format error" in ended.message:
        cause = f'the image is not built for the architecture of node "{pod.spec.node_name}": {cause}'
    elif "executable file not found" in ended.message:
        cause = f"the image has no gpu-debug program: {cause}"
    return GpuDebugError(cause, REBUILD, reason="debugger-exited")


def may_have_exited(error: GpuDebugError) -> bool:
    """Whether the debug container's end could be why its agent did not start."""
    return isinstance(error, ApiError) or error.reason in ("agent-failed", "connection-lost", "debugger-exited")


@contextlib.contextmanager
def explaining_early_exit(api: Api, pod: Pod, container: str) -> Iterator[None]:
    """A container that dies at once can show as running for a moment, and the exec into it then fails obscurely."""
    try:
        yield
    except GpuDebugError as error:
        failure = None
        if may_have_exited(error):
            with contextlib.suppress(GpuDebugError):
                exits = (_exit_of(current, container) for current in follow(api, pod, _STATUS_LAG_S) if current)
                failure = next(filter(None, exits), None)
        if failure:
            raise failure from error
        raise


def await_exit(api: Api, pod: Pod, container: str) -> str | None:
    """How the container that ran in `pod` has ended, or None if it runs on or the API server cannot say."""
    container_id = pod.status_of(container).container_id
    with contextlib.suppress(GpuDebugError):
        for current in follow(api, pod, _STATUS_LAG_S):
            if current is None:
                return f'pod "{pod.name}" was deleted'
            status = current.status_of(container)
            if status.container_id != container_id or not status.state.running:
                ended = status.last_end
                how = f" with code {ended.exit_code} ({ended.reason})" if ended else ""
                return f'container "{container}" exited{how}'
    return None
