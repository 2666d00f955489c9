"""What the checks are about, and the wording that they share."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from kubectl_gpudebug.analysis.model.checklist import Check, Status
from kubectl_gpudebug.cluster.attach.preflight import Plan
from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.errors import GpuDebugError

_LONGEST_TEXT = 600


@dataclass(frozen=True)
class Scope:
    api: Api
    version: tuple[int, ...]
    image: str  # a stand-in, if none is configured
    plan: Plan | None  # None without a TARGET
    from_node: bool
    agent_namespace: str | None
    pull_secrets: tuple[str, ...]

    @property
    def namespace(self) -> str:
        return self.api.context.namespace


def from_error(id: str, status: Status, error: GpuDebugError) -> Check:
    return Check(id, status, bounded(error.cause), error.next_step)


def unreadable(id: str, what: str, error: GpuDebugError, way: str, namespace: str) -> Check:
    if isinstance(error, ApiError) and error.status == 403:
        return Check(id, "unknown", f"you may not read {what}", ask_for([way], namespace))
    return Check(id, "unknown", bounded(f"cannot read {what}: {error.cause}"), error.next_step)


def ask_for(ways: Sequence[str], namespace: str, *flags: str) -> str:
    return f"Ask a cluster administrator to apply and bind:\n  {rbac_command(ways, namespace, *flags)}"


def rbac_command(ways: Sequence[str], namespace: str, *flags: str) -> str:
    chosen = [word for way in ways for word in ("--for", way)]
    return shlex.join(["kubectl", "gpu-debug", "doctor", "--rbac", *chosen, "-n", namespace, *flags])


def bounded(text: str) -> str:
    """One line, since a policy's or a node's words may be in it."""
    return " ".join(text.split())[:_LONGEST_TEXT]
