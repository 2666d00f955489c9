"""The ephemeral container that we add to a pod."""

import secrets

from kubectl_gpudebug.cluster.client.api import Answer, Api
from kubectl_gpudebug.cluster.client.objects import Container, EphemeralContainer, Pod, SecurityContext

AGENT_COMMAND = ("gpu-debug", "agent")
WAIT_COMMAND = ("gpu-debug", "wait")
NAME_PREFIX = "gpu-debug-"
# It would inherit the pod's user, and then have no capabilities although privileged.
PRIVILEGED_ROOT = SecurityContext(privileged=True, run_as_user=0, run_as_group=0, run_as_non_root=False)


def new_debug_container(image: str, target: str) -> EphemeralContainer:
    return EphemeralContainer(
        name=NAME_PREFIX + secrets.token_hex(3),
        image=image,
        command=WAIT_COMMAND,
        target_container_name=target,
        security_context=PRIVILEGED_ROOT,
        termination_message_policy="FallbackToLogsOnError",
    )


def find_reusable(pod: Pod, image: str, target: str) -> EphemeralContainer | None:
    """One of ours that has not ended. One whose image is still being pulled counts: a second would only queue."""
    for container in pod.spec.ephemeral_containers:
        if (
            container.name.startswith(NAME_PREFIX)
            and (container.image, container.command, container.target_container_name) == (image, WAIT_COMMAND, target)
            and is_privileged_root(container)
            and not pod.status_of(container.name).state.terminated
        ):
            return container
    return None


def is_privileged_root(container: Container | EphemeralContainer) -> bool:
    context = container.security_context
    return bool(context.privileged) and context.run_as_user == 0 and not context.run_as_non_root


def inject(api: Api, pod: Pod, container: EphemeralContainer, *, dry_run: bool = False) -> Answer[Pod]:
    # With the UID, a pod that was replaced under the same name since the checks is refused.
    change = {"metadata": {"uid": pod.metadata.uid}, "spec": {"ephemeralContainers": [container]}}
    return api.patch(f"{pod.path}/ephemeralcontainers", change, Pod, dry_run=dry_run)
