"""The monitor's pods, and why one does not run."""

import re

import msgspec

from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.lookup import list_of
from kubectl_gpudebug.cluster.client.objects import Object, Pod, is_ready, pods_path
from kubectl_gpudebug.cluster.monitor.objects import Stored
from kubectl_gpudebug.monitor.installed import MonitorPod, Problem
from kubectl_gpudebug.monitor.manifest.pod import CONTAINER
from kubectl_gpudebug.monitor.manifest.settings import SELECTOR
from kubectl_gpudebug.session.client import REBUILD

OUTDATED = "Outdated"  # of earlier settings, and about to be replaced

_LOG_LINES = 4
_PULL = "Check --image, and that the nodes can pull it. A private registry needs --pull-secret."
_WRONG_IMAGE = f"The image may be of another release, or for another architecture. {REBUILD}"
_OLD_IMAGE = f"Pods that have not been replaced yet keep their earlier settings. {REBUILD}"
_ADVICE = {
    "ErrImagePull": _PULL,
    "ImagePullBackOff": _PULL,
    "RegistryUnavailable": _PULL,
    "InvalidImageName": _PULL,
    "ErrImageNeverPull": _PULL,
    "CreateContainerConfigError": "Create what it lacks in the monitor's namespace. The pod then starts by itself.",
    "CreateContainerError": _WRONG_IMAGE,
    "RunContainerError": _WRONG_IMAGE,
    "StartError": _WRONG_IMAGE,
    "OOMKilled": "Install again with a higher --memory-limit.",
    "Unschedulable": "Free that much on the node, or install again with a --priority-class that may preempt.",
}


class _Field(Object, frozen=True):
    values: tuple[str, ...] = ()


class _Term(Object, frozen=True):
    match_fields: tuple[_Field, ...] = ()


class _Terms(Object, frozen=True):
    node_selector_terms: tuple[_Term, ...] = ()


class _NodeAffinity(Object, frozen=True):
    required_during_scheduling_ignored_during_execution: _Terms = _Terms()


class _Affinity(Object, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class _Placement(Object, frozen=True):
    affinity: _Affinity = _Affinity()


class _Placed(Stored, frozen=True):
    spec: _Placement

    @property
    def meant_node(self) -> str | None:
        """The DaemonSet's controller names the node here before the scheduler has placed the pod."""
        terms = self.spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms
        return next((name for term in terms for field in term.match_fields for name in field.values), None)


def read_pods(api: Api, namespace: str, template_generation: str | None) -> list[MonitorPod]:
    """If a generation is given, pods of any other are outdated."""
    return [
        _describe(msgspec.json.decode(raw, type=Pod), msgspec.json.decode(raw, type=_Placed), template_generation)
        for raw in list_of(api, pods_path(namespace), msgspec.Raw, labelSelector=SELECTOR)
    ]


def _describe(pod: Pod, placed: _Placed, template_generation: str | None) -> MonitorPod:
    node = pod.spec.node_name or placed.meant_node
    ready = is_ready(pod.status.conditions)
    state, problem = _state(pod, node, ready)
    if pod.metadata.deletion_timestamp:
        state, problem = "Terminating", None
    elif template_generation and placed.metadata.labels.get("pod-template-generation") != template_generation:
        state = OUTDATED
    return MonitorPod(pod.name, node, ready, state, pod.status_of(CONTAINER).restart_count, problem)


def _state(pod: Pod, node: str | None, ready: bool) -> tuple[str, Problem | None]:
    if ready:
        return "Running", None
    status = pod.status_of(CONTAINER)
    waiting = status.state.waiting
    subject = f'the monitor on node "{node}"'
    for condition in pod.status.conditions:
        if condition.reason == "Unschedulable":
            return condition.reason, Problem(f"{subject} has no room: {condition.message}", _ADVICE[condition.reason])
    if waiting and waiting.reason in _ADVICE:
        cause = f"{subject} cannot start ({waiting.reason}): {waiting.message}"
        return waiting.reason, Problem(cause, _ADVICE[waiting.reason])
    if not status.state.running and (ended := status.last_end):
        last_words = "\n".join(ended.message.strip().splitlines()[-_LOG_LINES:])
        cause = f"{subject} exited with code {ended.exit_code} ({ended.reason})" + (last_words and f":\n{last_words}")
        advice = _ADVICE.get(ended.reason, f"Read its log with: kubectl logs {pod.kubectl_name}")
        if unknown := re.search(r"unrecognized arguments: (.+)", ended.message):
            cause, advice = f"{subject} cannot start, because its image is too old for {unknown[1]}", _OLD_IMAGE
        return waiting.reason if waiting else ended.reason, Problem(cause, advice)
    return "NotReady" if status.state.running else waiting.reason if waiting else pod.status.phase, None
