"""From a selector or TYPE/NAME to the pods of a job, and what its controller wants there to be."""

import contextlib
import re
from collections.abc import Sequence

from kubectl_gpudebug.analysis.job.roster import Member, PodState, Roster
from kubectl_gpudebug.cluster.attach.targets import Reference, find_pods, invalid_selector
from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.containers import gpu_containers
from kubectl_gpudebug.cluster.client.objects import KINDS, Object, Pod, PodList, pods_path
from kubectl_gpudebug.errors import GpuDebugError

_JOB_INDEX = "batch.kubernetes.io/job-completion-index"


class _Ordinals(Object, frozen=True):
    start: int = 0


class _Spec(Object, frozen=True):
    replicas: int | None = None
    ordinals: _Ordinals = _Ordinals()
    parallelism: int | None = None
    completions: int | None = None
    completion_mode: str = ""
    suspend: bool = False


class _Status(Object, frozen=True):
    succeeded: int = 0


class _Controller(Object, frozen=True):
    spec: _Spec
    status: _Status = _Status()


def find_job(api: Api, choice: Reference | str) -> tuple[Roster, list[Pod]]:
    """`choice` is a workload or a label selector. The pods are the roster's members."""
    pods = find_pods(api, choice) if isinstance(choice, Reference) else _select(api, choice)
    owner = choice if isinstance(choice, Reference) else _sole_owner(api, pods)
    return _job_of(api, choice, owner, pods)


def count_pods(api: Api, workload: Reference, pods: Sequence[Pod]) -> int:
    """Those that make up the job now, or as many as should."""
    roster, _ = _job_of(api, workload, workload, pods)
    return max(len(roster.members), roster.wanted or 0)


def _job_of(
    api: Api, choice: Reference | str, owner: Reference | None, pods: Sequence[Pod]
) -> tuple[Roster, list[Pod]]:
    wanted, indexes = _wants(api, owner) if owner else (None, ())
    by_name = {pod.name: pod for pod in pods}
    members = sorted(map(member_of, [pod for pod in pods if gpu_containers(pod)] or pods), key=_natural)
    members = current(members, [m for m in members if by_name[m.pod].status.phase == "Failed"], wanted)
    names = {member.pod for member in members}
    roster = Roster(
        namespace=api.context.namespace,
        name=str(choice),
        members=tuple(members),
        owner=str(owner) if owner else None,
        wanted=wanted,
        missing_indexes=tuple(sorted(set(indexes) - {member.index for member in members if member.index is not None})),
        left_out=tuple(sorted(by_name.keys() - names)),
    )
    return roster, [by_name[member.pod] for member in members]


def current(members: Sequence[Member], failed: Sequence[Member], wanted: int | None) -> list[Member]:
    """Without the pods that have finished or been replaced, unless there are no others."""
    alive = [member for member in members if member not in failed and member.state not in ("finished", "terminating")]
    indexes = {member.index for member in alive} - {None}
    complete = wanted is not None and len(alive) >= wanted
    ended = [m for m in members if m.state != "finished" and m.index not in indexes and not complete]
    return [member for member in members if member in alive or member in ended] or list(members)


def member_of(pod: Pod) -> Member:
    index = pod.metadata.annotations.get(_JOB_INDEX, "")
    if any(owner.kind == "StatefulSet" for owner in pod.metadata.owner_references):
        index = pod.name.rpartition("-")[2]
    state, detail = _state(pod)
    number = int(index) if re.fullmatch(r"[0-9]{1,9}", index) else None
    return Member(pod=pod.name, node=pod.spec.node_name or None, index=number, state=state, detail=detail)


def _state(pod: Pod) -> tuple[PodState, str]:
    if pod.metadata.deletion_timestamp:
        return "terminating", ""
    if pod.status.phase == "Succeeded":
        return "finished", ""
    for container in gpu_containers(pod) or pod.spec.containers:
        status = pod.status_of(container.name)
        if status.state.running:
            continue
        reason = status.state.waiting.reason if status.state.waiting else ""
        if ended := status.last_end:
            how = f"exited with code {ended.exit_code} ({ended.reason})"
            if ended.exit_code == 0 and not reason and pod.status.phase != "Failed":
                return "finished", how
            return "crashed", f"{how}, now {reason}" if reason else how
        if pod.status.phase != "Failed":
            return "pending", reason or ("" if pod.spec.node_name else "no node has been found for it")
    return ("crashed", "its phase is Failed") if pod.status.phase == "Failed" else ("running", "")


def _select(api: Api, selector: str) -> Sequence[Pod]:
    namespace = api.context.namespace
    try:
        pods = api.get(pods_path(namespace), PodList, {"labelSelector": selector}).items
    except ApiError as error:
        if error.status != 400:
            raise
        raise invalid_selector(error) from error
    if not pods:
        raise GpuDebugError(
            f'no pod in namespace "{namespace}" matches {selector}',
            f"Give its namespace with -n. To see the labels: kubectl get pods -n {namespace} --show-labels",
        )
    return pods


def _sole_owner(api: Api, pods: Sequence[Pod]) -> Reference | None:
    """The workload whose pods these are, all of them. For a subset, missing pods cannot be told."""
    owners = {(owner.kind.lower(), owner.name) for pod in pods for owner in pod.metadata.owner_references}
    for kind in KINDS[1:]:
        if len(owners) == 1 and (owner := min(owners))[0] == kind.name:
            reference = Reference(kind, owner[1])
            with contextlib.suppress(GpuDebugError):
                if {pod.name for pod in find_pods(api, reference)} == {pod.name for pod in pods}:
                    return reference
    return None


def _wants(api: Api, owner: Reference) -> tuple[int | None, Sequence[int]]:
    """How many pods should be running now, and with which indexes."""
    controller = api.get(owner.kind.path(api.context.namespace, owner.name), _Controller)
    spec, succeeded = controller.spec, controller.status.succeeded
    if spec.replicas is not None:
        first = spec.ordinals.start
        return spec.replicas, range(first, first + spec.replicas) if owner.kind.name == "statefulset" else ()
    if spec.parallelism is None or spec.suspend or (spec.completions is None and succeeded):
        return None, ()
    wanted = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions - succeeded)
    all_at_once = spec.completion_mode == "Indexed" and wanted == spec.completions
    return wanted, range(wanted) if all_at_once else ()


def _natural(member: Member) -> list[str]:
    return [part.zfill(10) if part.isdigit() else part for part in re.split(r"(\d+)", member.pod)]
