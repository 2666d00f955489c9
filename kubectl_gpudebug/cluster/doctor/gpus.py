"""The GPUs that the target was given, or that the nodes offer."""

from collections.abc import Sequence

from kubectl_gpudebug.analysis.model.checklist import Check
from kubectl_gpudebug.cluster.attach.preflight import Plan
from kubectl_gpudebug.cluster.doctor.nodes import Node
from kubectl_gpudebug.cluster.doctor.scope import Scope, bounded, unreadable
from kubectl_gpudebug.cluster.top import objects
from kubectl_gpudebug.cluster.top.allocations import capacity, claim_allocations, model, resource_allocations
from kubectl_gpudebug.cluster.top.cluster_state import list_dra
from kubectl_gpudebug.cluster.top.reader import Reader
from kubectl_gpudebug.cluster.top.slices import Slice, offers
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.text.units import counted, listed

_CAVEATS = {"mig": "NVML gives no utilisation of a MIG slice", "shared": "a shared GPU's figures include other pods"}
_DESPITE_CAVEATS = "None is needed: its CUDA calls are traced as on a whole GPU."


def of_pod(scope: Scope, reader: Reader, plan: Plan, node: Node | None) -> Check:
    pod, container = scope.api.get(plan.pod.path, objects.Pod), plan.target.name
    given = resource_allocations(pod, node)
    if plan.target.resources.claims:
        try:
            claims = list_dra(reader, "resourceclaims", objects.Claim, scope.namespace)
        except GpuDebugError as error:
            if not given:
                return unreadable("gpu", "the pod's resource claims", error, "top", scope.namespace)
        else:
            by_name = {(claim.metadata.namespace, claim.metadata.name): claim for claim in claims}
            given += [allocation for _, allocation in claim_allocations(pod, by_name)]
    if not (own := [each for each in given if container in each.containers]):
        fix = (
            "If another container has the GPU, choose it with -c. One given by NVIDIA_VISIBLE_DEVICES is still traced."
        )
        return Check("gpu", "warn", f'container "{container}" does not ask for a GPU', fix)
    asked = listed([f"{each.count or 'a portion'} of {each.resource}" for each in own])
    caveats = [why for kind, why in _CAVEATS.items() if any(each.kind == kind for each in own)]
    detail = f'container "{container}" asks for {asked}' + (f" ({model(node)})" if model(node) else "")
    if caveats:
        return Check("gpu", "warn", bounded("; ".join([detail, *caveats])), _DESPITE_CAVEATS)
    return Check("gpu", "pass", bounded(detail))


def of_cluster(scope: Scope, reader: Reader, nodes: Sequence[Node]) -> tuple[Check, list[Node]]:
    """Also returns the nodes that have GPUs."""
    try:
        by_dra, trouble = offers(list_dra(reader, "resourceslices", Slice, None)), None
    except GpuDebugError as error:
        by_dra, trouble = {}, error if error.reason != "no-dra" else None
    offering = {node.metadata.name for node in nodes if capacity(node) or node.metadata.name in by_dra}
    gpu_nodes = [node for node in nodes if node.metadata.name in offering or model(node)]
    if not offering and trouble:
        what = "ResourceSlices, and no device plugin offers a GPU"
        return unreadable("gpu", what, trouble, "top-all", scope.namespace), gpu_nodes
    if not offering:
        fix = "Check that NVIDIA's device plugin or DRA driver runs on the GPU nodes, and that their pool is not empty."
        return Check("gpu", "fail", f"no GPU is offered by the cluster's {counted(len(nodes), 'node')}", fix), gpu_nodes
    detail = f"GPUs are offered by {len(offering):,} of {counted(len(nodes), 'node')}"
    if bare := [node.metadata.name for node in gpu_nodes if node.metadata.name not in offering]:
        detail += f"; labelled with a GPU but offering none: {listed(bare)}"
        return Check("gpu", "warn", detail, f"See why with:\n  kubectl describe node {bare[0]}"), gpu_nodes
    return Check("gpu", "pass", detail), gpu_nodes
