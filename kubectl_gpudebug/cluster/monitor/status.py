"""How the installed monitors are doing, and which GPU nodes they miss."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.lookup import list_of
from kubectl_gpudebug.cluster.client.nodes import NODES, Node
from kubectl_gpudebug.cluster.client.objects import Object, WithTemplate, collection_path
from kubectl_gpudebug.cluster.monitor.install import pods_refused
from kubectl_gpudebug.cluster.monitor.objects import Stored, path_of_all
from kubectl_gpudebug.cluster.monitor.pods import OUTDATED, read_pods
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor.installed import Monitor, Problem, Survey
from kubectl_gpudebug.monitor.manifest.settings import SELECTOR

_POLL_S = 0.5


class _Counts(Object, frozen=True):
    observed_generation: int = 0
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_ready: int = 0


class _DaemonSet(Stored, frozen=True):
    spec: WithTemplate
    status: _Counts = _Counts()


class _Event(Object, frozen=True):
    message: str = ""
    last_timestamp: str | None = None


def find_monitors(api: Api, namespace: str | None) -> list[Monitor]:
    found = list_of(api, path_of_all("DaemonSet", namespace), _DaemonSet, labelSelector=SELECTOR)
    return [_monitor(api, daemon_set) for daemon_set in found]


def namespaces_with_monitors(api: Api) -> list[str]:
    found = list_of(api, path_of_all("DaemonSet", None), Stored, labelSelector=SELECTOR)
    return [each.metadata.namespace for each in found]


def survey(api: Api, monitors: Sequence[Monitor]) -> Survey:
    covered = {pod.node for monitor in monitors for pod in monitor.pods}
    missed = None
    with contextlib.suppress(ApiError):
        with_gpus = (node.metadata.name for node in list_of(api, NODES, Node) if node.has_gpu)
        missed = tuple(name for name in with_gpus if name not in covered)
    return Survey(tuple(monitors), missed)


def await_ready(api: Api, namespace: str, limit_s: float) -> Monitor:
    """Returns once it is healthy or selects no node. Raises as soon as a pod cannot start."""
    deadline = time.monotonic() + limit_s
    while monitors := find_monitors(api, namespace):
        monitor = monitors[0]
        if monitor.healthy or monitor.desired == 0:
            return monitor
        if monitor.desired and (problem := next(_problems(monitor), None)):
            raise GpuDebugError(problem.cause, problem.next_step)
        if time.monotonic() > deadline:
            raise GpuDebugError(
                f"after {limit_s:g} s, the monitor is ready on {min(monitor.ready, monitor.up_to_date)} "
                f"of {monitor.desired or 'its'} nodes",
                f"Follow it with: kubectl gpu-debug monitor status -n {namespace}",
            )
        time.sleep(_POLL_S)
    raise GpuDebugError("the monitor was deleted while it started", "Install it again.")


def _problems(monitor: Monitor) -> Iterator[Problem]:
    return filter(None, (monitor.problem, *(pod.problem for pod in monitor.pods if pod.state != OUTDATED)))


def _monitor(api: Api, daemon_set: _DaemonSet) -> Monitor:
    namespace, counts = daemon_set.metadata.namespace, daemon_set.status
    is_seen = counts.observed_generation >= daemon_set.metadata.generation
    desired = counts.desired_number_scheduled if is_seen else None
    generation = daemon_set.metadata.annotations.get("deprecated.daemonset.template.generation")
    # After a change is taken back, pods of an earlier generation are current again.
    pods = read_pods(api, namespace, None if desired == counts.updated_number_scheduled else generation)
    lacks_pods = desired is not None and len(pods) < desired
    return Monitor(
        namespace=namespace,
        image=daemon_set.spec.template.spec.containers[0].image,
        healthy=bool(desired)
        and desired == counts.number_ready == counts.updated_number_scheduled
        and desired == sum(pod.state == "Running" and pod.ready for pod in pods),
        desired=desired,
        ready=counts.number_ready,
        up_to_date=counts.updated_number_scheduled,
        pods=tuple(sorted(pods, key=lambda pod: pod.node or "")),
        problem=_refusal(api, daemon_set) if lacks_pods else None,
    )


def _refusal(api: Api, daemon_set: _DaemonSet) -> Problem | None:
    namespace = daemon_set.metadata.namespace
    chosen = f"involvedObject.uid={daemon_set.metadata.uid}"
    with contextlib.suppress(ApiError):
        events = list_of(api, collection_path("/api/v1", namespace, "events"), _Event, fieldSelector=chosen)
        latest = max(events, key=lambda event: event.last_timestamp or "", default=_Event())
        # From the tenth on, the events begin with "(combined from similar events)".
        if why := latest.message.partition("Error creating: ")[2]:
            refusal = pods_refused(why, namespace)
            return Problem(refusal.cause, refusal.next_step)
    return None
