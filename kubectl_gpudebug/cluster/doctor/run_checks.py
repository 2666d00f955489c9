"""Runs the checks, so that none can hide another."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from kubectl_gpudebug.analysis.model.checklist import Check
from kubectl_gpudebug.cluster.attach.debug_container import new_debug_container
from kubectl_gpudebug.cluster.attach.image import ChosenImage, resolve_image
from kubectl_gpudebug.cluster.attach.image_name import LOCAL_REPOSITORY
from kubectl_gpudebug.cluster.attach.preflight import Plan
from kubectl_gpudebug.cluster.attach.targets import Reference, find_pods
from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.containers import choose_container
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, Context, load_context
from kubectl_gpudebug.cluster.client.objects import POD, Object
from kubectl_gpudebug.cluster.doctor import access, admission, gpus, image, nodes, sources, workload
from kubectl_gpudebug.cluster.doctor.scope import Scope, ask_for, bounded, from_error, unreadable
from kubectl_gpudebug.cluster.top.reader import Reader
from kubectl_gpudebug.errors import GpuDebugError

_ORDER = (
    *("cluster", "namespace", "pod", "pod-kind", "rights", "other-rights", "admission", "exec", "via-node", "runtime"),
    *("kernel", "architecture", "memory-limit", "image", "image-pull", "gpu", "metrics"),
)
_OF_ANY_CLUSTER = ("rights", "admission", "via-node", "runtime", "kernel", "architecture", "gpu", "metrics")
_EPHEMERAL_CONTAINERS_SINCE = (1, 23)


@dataclass(frozen=True)
class Question:
    cluster: ClusterFlags
    target: Reference | None
    container: str | None
    image: str | None
    from_node: bool = False
    agent_namespace: str | None = None
    pull_secrets: tuple[str, ...] = ()


@dataclass(frozen=True)
class Results:
    checks: list[Check]
    context: Context | None = None
    pod: str | None = None
    agent_namespace: str | None = None  # where --via node would work


class _Version(Object, frozen=True):
    git_version: str


def examine(question: Question) -> Results:
    context = None
    try:
        context = load_context(question.cluster)
        api = Api(context)
        release = api.get("/version", _Version).git_version
    except GpuDebugError as error:
        skipped = [Check(id, "unknown", "needs the cluster") for id in _OF_ANY_CLUSTER]
        checks = [from_error("cluster", "fail", error), _choose_image(question, context)[0], *skipped]
        return Results(_in_order(checks), context)

    image_check, chosen = _choose_image(question, context)
    checks = [check_version(context.name, release, from_node=question.from_node), image_check]
    image_name = chosen.name if chosen else LOCAL_REPOSITORY
    plan = None
    if question.target:
        try:
            plan = _plan(api, question.target, question.container, image_name)
        except GpuDebugError as error:
            checks.append(_no_pod(error, question.target, context.namespace))
    scope = Scope(
        api, _version_in(release), image_name, plan, question.from_node, question.agent_namespace, question.pull_secrets
    )

    with contextlib.closing(Reader(api)) as reader, ThreadPoolExecutor(len(_ORDER)) as pool:
        via_node = pool.submit(admission.check_via_node, scope)
        groups: dict[tuple[str, ...], Callable[[], Iterable[Check]]] = {
            ("rights",): lambda: access.check_rights(scope),
            ("runtime",): lambda: workload.check_runtime(scope),
            ("kernel", "architecture", "gpu"): lambda: _check_nodes(scope, reader, chosen),
            ("metrics",): lambda: sources.check_sources(scope, reader),
        }
        if not scope.from_node:
            groups["admission",] = lambda: admission.check_admission(scope)
        if plan:
            groups["pod",] = lambda: workload.check_pod(scope, plan)
        if plan and not scope.from_node:
            groups["memory-limit",] = lambda: workload.check_memory(scope, plan)
        checks += [check for found in pool.map(_surviving, groups, groups.values()) for check in found]
        via_node_check, agent_namespace = via_node.result()
    return Results(_in_order([*checks, via_node_check]), context, plan.pod.name if plan else None, agent_namespace)


def _surviving(ids: tuple[str, ...], run: Callable[[], Iterable[Check]]) -> list[Check]:
    found: dict[str, Check] = {}
    try:
        for check in run():
            found[check.id] = check
    except GpuDebugError as error:
        found = {id: from_error(id, "unknown", error) for id in ids} | found
    return list(found.values())


def _in_order(checks: Iterable[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: _ORDER.index(check.id))


def _version_in(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", release)[:2]))


def check_version(context_name: str, release: str, *, from_node: bool) -> Check:
    version = _version_in(release)
    detail = bounded(f'Kubernetes {release[:64]} answers in context "{context_name}"')
    if len(version) < 2:
        return Check("cluster", "unknown", f"{detail}, which is no known version")
    if version < _EPHEMERAL_CONTAINERS_SINCE and not from_node:
        detail += "; ephemeral containers need {}.{}".format(*_EPHEMERAL_CONTAINERS_SINCE)
        return Check("cluster", "fail", detail, "Upgrade the cluster, or use --via node.")
    return Check("cluster", "pass", detail)


def _choose_image(question: Question, context: Context | None) -> tuple[Check, ChosenImage | None]:
    try:
        chosen = resolve_image(question.image, context)
    except GpuDebugError as error:
        return from_error("image", "fail", error), None
    return image.check_choice(chosen), chosen


def _plan(api: Api, target: Reference, container: str | None, image_name: str) -> Plan:
    pod = find_pods(api, target)[0]
    traced = choose_container(pod, container)
    return Plan(pod, traced, new_debug_container(image_name, traced.name))


def _no_pod(error: GpuDebugError, target: Reference, namespace: str) -> Check:
    fix = error.next_step
    if isinstance(error, ApiError) and error.status == 403:
        fix = ask_for(["attach" if target.kind is POD else "workloads"], namespace)
    return Check("pod", "fail", f"{bounded(error.cause)}\nso the other checks are of the namespace alone", fix)


def _check_nodes(scope: Scope, reader: Reader, chosen: ChosenImage | None) -> Iterator[Check]:
    plan, found = scope.plan, []
    blind = Check("kernel", "unknown", "there is no node to look at")
    try:
        if not plan or plan.pod.spec.node_name:
            found = nodes.read_nodes(reader, plan.pod.spec.node_name if plan else None)
    except GpuDebugError as error:
        blind = unreadable("kernel", "nodes", error, "doctor", scope.namespace)
    if found and not plan:
        offered, gpu_nodes = gpus.of_cluster(scope, reader, found)
        found = gpu_nodes or found
        yield offered
    elif not plan:
        yield Check("gpu", "unknown", blind.detail)
    yield from nodes.check_platforms(found) if found else (blind, Check("architecture", "unknown", blind.detail))
    if chosen:
        yield image.check_delivery(scope, chosen, found)
    if plan:
        yield gpus.of_pod(scope, reader, plan, found[0] if found else None)
