"""`doctor`'s checklist, and the command to run after it."""

import os
import shlex

from kubectl_gpudebug.analysis.model.checklist import Checklist
from kubectl_gpudebug.cluster.attach.image import VARIABLE, build_command, has_image
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags
from kubectl_gpudebug.cluster.doctor.run_checks import Question, Results, examine
from kubectl_gpudebug.commands.option_groups import Route
from kubectl_gpudebug.commands.tracing import reference_in

_AVOIDED_FROM_THE_NODE = {"rights", "admission", "exec", "pod-kind", "memory-limit"}


def make_checklist(
    target: str | None, container: str | None, image: str | None, route: Route, cluster: ClusterFlags
) -> Checklist:
    reference = None if target is None else reference_in(target)
    secrets = tuple(route.pull_secrets or ())
    question = Question(cluster, reference, container, image, route.from_node, route.agent_namespace, secrets)
    results = examine(question)
    failed = {check.id for check in results.checks if check.status == "fail"}
    context = results.context
    return Checklist(
        ok=not failed,
        context=context.name if context else None,
        namespace=context.namespace if context else None,
        pod=results.pod,
        checks=tuple(results.checks),
        next_command=_next_command(question, target, results, failed),
    )


def _next_command(question: Question, target: str | None, results: Results, failed: set[str]) -> str:
    cluster = question.cluster
    if "cluster" not in failed and "image" in failed and not has_image(question.image, results.context):
        return f"{build_command(results.context)} {_flags(('--kubeconfig', cluster.kubeconfig))}".rstrip()
    access = _flags(
        ("-n", cluster.namespace),
        ("--context", cluster.context),
        ("--kubeconfig", cluster.kubeconfig),
        ("--as", cluster.as_user),
        *(("--as-group", group) for group in cluster.as_groups),
    )
    if not failed and target is None:
        return f"kubectl gpu-debug top {access}".rstrip()
    detour = bool(failed and failed <= _AVOIDED_FROM_THE_NODE and results.agent_namespace and not question.from_node)
    tracing = _flags(
        ("-c", question.container),
        ("--image", question.image if question.image != os.environ.get(VARIABLE) else None),
        ("--via", "node" if detour or question.from_node else None),
        ("--agent-namespace", results.agent_namespace if detour else question.agent_namespace),
        *(("--agent-pull-secret", secret) for secret in question.pull_secrets),
    )
    verb = f"explain {results.pod}" if results.pod and (detour or not failed) else f"doctor {target or ''}".rstrip()
    return " ".join(filter(None, ("kubectl gpu-debug", verb, access, tracing)))


def _flags(*pairs: tuple[str, object]) -> str:
    return shlex.join(word for flag, value in pairs if value for word in (flag, str(value)))
