"""The target pod: its state, its runtime and its memory limit."""

import re
from collections.abc import Iterator

from kubectl_gpudebug.analysis.model.checklist import Check
from kubectl_gpudebug.cluster.attach import preflight
from kubectl_gpudebug.cluster.attach.memory_limit import pod_memory_limit_bytes
from kubectl_gpudebug.cluster.attach.preflight import RUNTIME_CLASSES, Plan, RuntimeClass, is_gvisor
from kubectl_gpudebug.cluster.client.lookup import list_of
from kubectl_gpudebug.cluster.doctor.scope import Scope, from_error, unreadable
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.text.units import listed

_IN_A_MACHINE = "kata|firecracker"


def check_pod(scope: Scope, plan: Plan) -> Iterator[Check]:
    try:
        preflight.check_running(scope.api, plan)
    except GpuDebugError as error:
        yield from_error("pod", "fail", error)
    else:
        pod = plan.pod
        yield Check("pod", "pass", f'container "{plan.target.name}" of "{pod.name}" runs on "{pod.spec.node_name}"')
    try:
        (preflight.check_workload if scope.from_node else preflight.check_kind_of_pod)(scope.api, plan)
    except GpuDebugError as error:
        yield from_error("pod-kind", "fail", error)


def check_memory(scope: Scope, plan: Plan) -> Iterator[Check]:
    try:
        preflight.check_memory_limit(scope.api, plan)
    except GpuDebugError as error:
        yield from_error("memory-limit", "fail", error)
        return
    detail = "the pod has none"
    if limit_bytes := pod_memory_limit_bytes(plan.pod):
        detail = f"{limit_bytes >> 20:,} MiB can hold the agent, which measures what is free of it before it traces"
    yield Check("memory-limit", "pass", detail)


def check_runtime(scope: Scope) -> Iterator[Check]:
    try:
        yield _of_pod(scope, scope.plan) if scope.plan else _of_cluster(scope)
    except GpuDebugError as error:
        yield unreadable("runtime", "runtime classes", error, "doctor", scope.namespace)


def _of_pod(scope: Scope, plan: Plan) -> Check:
    if not (name := plan.pod.spec.runtime_class_name):
        return Check("runtime", "pass", "the pod names no runtime class")
    try:
        preflight.check_runtime(scope.api, plan)
    except GpuDebugError as error:
        return from_error("runtime", "fail", error)
    handler = scope.api.get(f"{RUNTIME_CLASSES}/{name}", RuntimeClass).handler
    if re.search(_IN_A_MACHINE, f"{name} {handler}"):
        return Check(
            "runtime",
            "fail" if scope.from_node else "unknown",
            f'runtime class "{name}" is a virtual machine, which has its own kernel and hides the pod from the node',
            "Trace it without --via node. That kernel needs BPF and uprobes.",
        )
    return Check("runtime", "pass", f'runtime class "{name}" (handler "{handler}") is no known sandbox')


def _of_cluster(scope: Scope) -> Check:
    classes = {each.metadata.name: each.handler for each in list_of(scope.api, RUNTIME_CLASSES, RuntimeClass)}
    if names := [
        name for name, how in classes.items() if is_gvisor(name, how) or re.search(_IN_A_MACHINE, f"{name} {how}")
    ]:
        detail = f"the node's probes cannot reach pods of the runtime classes {listed(names)}"
        return Check("runtime", "warn", detail, "Name a TARGET to see whether it is one of them.")
    return Check("runtime", "pass", "no runtime class is a known sandbox")
