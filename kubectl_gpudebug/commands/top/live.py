"""`top` on a terminal, and the way from it to `attach` and back."""

import contextlib
import logging
import shlex
import signal
import subprocess
import sys
import time

from kubectl_gpudebug.analysis.fleet.snapshot import GpuPod
from kubectl_gpudebug.cluster.attach.image import resolve_image
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags
from kubectl_gpudebug.commands.option_groups import Route
from kubectl_gpudebug.commands.progress import LOG, say
from kubectl_gpudebug.commands.top.fleet import FleetSource
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.views.top.app import TopApp
from kubectl_gpudebug.views.top.plain import Look
from kubectl_gpudebug.views.top.state import State


@LOG.held()  # also while attach has the terminal, since the watch and the scrapes go on
def show_live(
    source: FleetSource, look: Look, cluster: ClusterFlags, container: str | None, image: str | None, route: Route
) -> None:
    def arguments(pod: GpuPod) -> list[str]:
        verbose = ["-v"] if logging.getLogger(__name__).isEnabledFor(logging.DEBUG) else []
        return [*_attach_arguments(pod, source, cluster, container, image), *route.as_flags(), *verbose]

    scope = source.scope
    where = [source.context.name if source.context else "scrape", scope.namespace or "all namespaces"]
    where.append(scope.workload or scope.selector)
    state = State(source.read(), look, " · ".join(filter(None, where)), time.monotonic, one_pod=bool(scope.pod))
    while True:
        app = TopApp(
            state, source.read, lambda pod: f"kubectl gpu-debug {shlex.join(arguments(pod))}", from_node=route.from_node
        )
        pod = app.run(mouse=False)
        if app.failure:
            raise app.failure
        if pod is None:
            return
        _attach(arguments(pod))
        say("Press Enter to return to top, or Ctrl-C to quit.")
        with contextlib.suppress(KeyboardInterrupt, UnicodeDecodeError):
            if sys.stdin.readline():
                continue
        return


def _attach_arguments(
    pod: GpuPod, source: FleetSource, cluster: ClusterFlags, container: str | None, image: str | None
) -> list[str]:
    if source.context is None:
        raise GpuDebugError("This is a scrape alone.", "Attaching needs the pod's cluster.")
    resolve_image(image, source.context)
    holders = list(dict.fromkeys(name for allocation in pod.allocations for name in allocation.containers))
    flags = {
        "--namespace": pod.namespace,
        "--container": container or (holders[0] if holders[1:] else None),
        "--image": image,
        # By name, since the kubeconfig's current context may have changed since top began.
        "--context": source.context.name if source.context.files else None,
        "--kubeconfig": cluster.kubeconfig,
        "--as": cluster.as_user,
    }
    groups = (f"--as-group={group}" for group in cluster.as_groups)
    return ["attach", f"pod/{pod.name}", *(f"{flag}={value}" for flag, value in flags.items() if value), *groups]


def _attach(arguments: list[str]) -> None:
    # Ctrl-C is for attach. A handler, unlike an ignored signal, is not inherited.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        subprocess.run([sys.executable, "-P", "-m", "kubectl_gpudebug", *arguments], check=False)
    finally:
        signal.signal(signal.SIGINT, previous)
