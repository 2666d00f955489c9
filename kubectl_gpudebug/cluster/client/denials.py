"""What the API server's refusals mean. It tells their kinds apart only in words."""

import re
from typing import NamedTuple

from kubectl_gpudebug.cluster.client.api import ApiError
from kubectl_gpudebug.cluster.client.objects import Pod
from kubectl_gpudebug.cluster.client.rights import WAYS, role_commands
from kubectl_gpudebug.errors import GpuDebugError


class MissingRight(NamedTuple):
    user: str
    verb: str
    resource: str

    def refusal(self, namespace: str, next_step: str) -> GpuDebugError:
        cause = f'user "{self.user}" may not {self.verb} {self.resource} in namespace "{namespace}"'
        return GpuDebugError(cause, next_step, reason="rights")


def missing_right(error: ApiError) -> MissingRight | None:
    found = re.search(r'User "(.*)" cannot (\w+) resource "([\w/]+)"', error.message)
    return MissingRight(*found.groups()) if found else None


def violated_level(message: str) -> str | None:
    """The level of Pod Security that refused a pod."""
    found = re.search(r'violates PodSecurity "(\w+)', message)
    return found[1] if found else None


def explain_denial(error: ApiError, pod: Pod) -> GpuDebugError:
    namespace = pod.metadata.namespace
    if refusal := explain_pod_security(error, namespace, "Ask a cluster administrator for an exemption."):
        return refusal
    if is_policy_denial(error):
        return GpuDebugError(
            f"a cluster policy refuses the debug container: {error.message}",
            "Ask the policy's owner to allow privileged ephemeral containers named gpu-debug-*, and exec into them.",
            reason="admission",
        )
    if (right := missing_right(error)) and right.resource.startswith("pods/"):
        roles = role_commands(
            "gpu-debug", [each for each in WAYS["attach"] if each.resource == right.resource], namespace
        )
        return right.refusal(namespace, f"Ask a cluster administrator to bind you to this role:\n{roles}")
    return error


def explain_pod_security(error: ApiError, namespace: str, next_step: str) -> GpuDebugError | None:
    if level := violated_level(error.message):
        return forbidden_by_level(namespace, level, next_step)
    return None


def forbidden_by_level(namespace: str, level: str, next_step: str) -> GpuDebugError:
    cause = f'namespace "{namespace}" enforces Pod Security "{level}", which forbids privileged containers'
    return GpuDebugError(cause, next_step, reason="admission")


def is_policy_denial(error: ApiError) -> bool:
    return re.search("admission webhook|AdmissionPolicy", error.message) is not None
