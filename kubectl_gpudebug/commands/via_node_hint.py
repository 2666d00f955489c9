"""Points a refusal to --via node, once a dry run has shown that it would work."""

import shlex
import sys
from collections.abc import Callable, Sequence

from kubectl_gpudebug.cluster.attach.via_node.checks import USUAL_NAMESPACES
from kubectl_gpudebug.cluster.client.objects import Pod
from kubectl_gpudebug.errors import GpuDebugError

_OF_THE_NAMESPACE = {"admission", "rights"}
_OF_THE_POD = {"pod-kind", "memory-headroom", "memory-unknown", "memory-cap", "cpu-cap", "pids-limit", "cpu-quota"}
_REPLACED_FLAGS = ("--via", "--agent-namespace")


def with_offer(
    refusal: GpuDebugError, pod: Pod, dry_run: Callable[[str], None], refused_namespace: str | None
) -> GpuDebugError:
    """`dry_run` tries the agent's pod in a namespace. `refused_namespace` is where --via node has just failed."""
    if refusal.reason not in _OF_THE_NAMESPACE | (set() if refused_namespace else _OF_THE_POD):
        return refusal
    obstacles = []
    for namespace in dict.fromkeys((pod.metadata.namespace, *USUAL_NAMESPACES)):
        if namespace == refused_namespace:
            continue
        try:
            dry_run(namespace)
        except GpuDebugError as error:
            if error.reason not in _OF_THE_NAMESPACE:
                return refusal
            obstacles.append(error.cause.partition("\n")[0])
        else:
            how = "from its node instead" if refused_namespace is None else f'from namespace "{namespace}" instead'
            return _adding(refusal, f"You may trace it {how}:\n  {node_command(sys.argv[1:], namespace)}")
    if refused_namespace:
        return refusal
    needs = (
        "Tracing from its node (--via node --agent-namespace NAME) would avoid this. That needs a namespace that "
        "admits privileged pods, where you may create Jobs and pods and exec into them, but:"
    )
    return _adding(refusal, "\n  ".join([needs, *obstacles]))


def node_command(typed: Sequence[str], namespace: str, *flags: str) -> str:
    """What the user typed, by way of the node."""
    kept = [
        word
        for before, word in zip(["", *typed], typed, strict=False)
        if before not in _REPLACED_FLAGS and word.partition("=")[0] not in _REPLACED_FLAGS
    ]
    end = kept.index("--") if "--" in kept else len(kept)
    return shlex.join(
        ["kubectl", "gpu-debug", *kept[:end], "--via", "node", "--agent-namespace", namespace, *flags, *kept[end:]]
    )


def _adding(refusal: GpuDebugError, text: str) -> GpuDebugError:
    return GpuDebugError(refusal.cause, f"{refusal.next_step}\n{text}", reason=refusal.reason)
