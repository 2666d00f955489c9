"""Waiting for things to happen to a pod."""

import contextlib
import math
import time
from collections.abc import Iterator

from kubectl_gpudebug.cluster.api import Api, ApiError
from kubectl_gpudebug.cluster.objects import Pod, pods_path
from kubectl_gpudebug.errors import GpuDebugError

START_LIMIT_S = 600
_WATCH_S = 30  # proxies drop streams that are idle for longer
_POLL_S = 0.2

_PULL_ADVICE = (
    "Check the name, and that the node can pull it: an ephemeral container can use only the pod's own "
    "imagePullSecrets. The node keeps retrying; should the container start, it exits by itself."
)
_WRONG_IMAGE = "Check that --image names the gpu-debug image, built for this node's architecture."
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable")
_START_FAILURES = {
    "SignatureValidationFailed": "Sign the image as the node's policy requires.",
    "ErrImageNeverPull": "Load the image onto the node: a policy stops this pod from pulling it.",
    "InvalidImageName": "Give --image as REGISTRY/NAME:TAG.",
    "ImageInspectError": _WRONG_IMAGE,
    "CreateContainerConfigError": "Check for a policy that changes the container's security context.",
    "CreateContainerError": _WRONG_IMAGE,
    "RunContainerError": _WRONG_IMAGE,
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
    try:
        now = api.get(pod.path, Pod)
    except ApiError as error:
        if error.status != 404:
            raise
        yield None
        return
    yield now
    query = {"fieldSelector": f"metadata.name={pod.name}", "resourceVersion": now.metadata.resource_version}
    with contextlib.suppress(GpuDebugError):  # without the right to watch, or if the watch breaks, `follow` polls
        yield from api.watch(pods_path(pod.metadata.namespace), Pod, query, duration_s)


def await_running(api: Api, pod: Pod, container: str, image: str) -> Pod:
    for current in follow(api, pod, START_LIMIT_S):
        if current is None or current.status.phase in ("Succeeded", "Failed"):
            raise GpuDebugError(
                f'pod "{pod.name}" ended while the debug container was starting', "Trace a pod that is running."
            )
        if has_started(current, container, image, _PULL_ADVICE):
            return current
    raise GpuDebugError(
        f"the debug container did not start within {START_LIMIT_S // 60} minutes",
        f"See why with: kubectl describe pod {pod.kubectl_name}",
    )


def has_started(pod: Pod, container: str, image: str, pull_advice: str) -> bool:
    """Raises if the container will not start."""
    state = pod.status_of(container).state
    if ended := state.terminated:
        raise GpuDebugError(
            f"the debug container exited with code {ended.exit_code} ({ended.reason}) {ended.message}".strip(),
            _WRONG_IMAGE,
            reason="debugger-exited",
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


def await_exit(api: Api, pod: Pod, container: str, limit_s: float) -> str | None:
    """How the container that ran in `pod` has ended, or None if it runs on or the API server cannot say."""
    container_id = pod.status_of(container).container_id
    with contextlib.suppress(GpuDebugError):
        for current in follow(api, pod, limit_s):
            if current is None:
                return f'pod "{pod.name}" was deleted'
            status = current.status_of(container)
            if status.container_id != container_id or not status.state.running:
                ended = status.state.terminated or status.last_state.terminated
                how = f" with code {ended.exit_code} ({ended.reason})" if ended else ""
                return f'container "{container}" exited{how}'
    return None
