"""Adds the command that fixes the image to a refusal that the image caused."""

import sys

from kubectl_gpudebug.cluster.attach.image import VARIABLE, resolve_image
from kubectl_gpudebug.cluster.attach.pod_watch import PULL_DENIED
from kubectl_gpudebug.cluster.client.kubeconfig import Context
from kubectl_gpudebug.cluster.client.objects import Pod
from kubectl_gpudebug.commands.via_node_hint import node_command
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.session.client import REBUILD

_THEN = {"flag": "\nThen leave out --image.", "environment": f"\nThen unset {VARIABLE}."}


def with_image_advice(
    refusal: GpuDebugError, given: str | None, context: Context, pod: Pod, *, from_node: bool
) -> GpuDebugError:
    if refusal.next_step == REBUILD:
        image = resolve_image(given, context)
        next_step = (
            f"The image {image.name} is {image.origin}. Build this release's, for your GPU nodes, with:\n"
            f"  {image.rebuild}{_THEN.get(image.source, '')}"
        )
    elif refusal.reason == PULL_DENIED and not from_node:
        command = node_command(sys.argv[1:], pod.metadata.namespace, "--agent-pull-secret", "SECRET")
        next_step = f"{refusal.next_step}\n      {command}"
    else:
        return refusal
    return GpuDebugError(refusal.cause, next_step, reason=refusal.reason)
