"""Installing the monitor, whole or not at all."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.denials import missing_right, violated_level
from kubectl_gpudebug.cluster.client.lookup import get_if_there
from kubectl_gpudebug.cluster.client.objects import pods_path
from kubectl_gpudebug.cluster.monitor.objects import Part, Stored, group_path, not_ours
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor.manifest.objects import API_VERSIONS, manifests
from kubectl_gpudebug.monitor.manifest.pod import pod_template
from kubectl_gpudebug.monitor.manifest.settings import NAME, Manifest, Settings

_ACCOUNT_WAIT_S = 5.0
_ASK_FOR_RIGHTS = "Give a cluster administrator the output of: kubectl gpu-debug monitor manifest"


@dataclass(frozen=True)
class _Change:
    part: Part
    wanted: Manifest | None  # None removes the object
    existing: Stored | None


class _Versioned(Stored, frozen=True):
    """What an apply may change, apart from the status, which moves by itself."""

    spec: object = None


def install(api: Api, settings: Settings, warn: Callable[[str], None], *, dry_run: bool) -> list[str]:
    """Returns a line for each object, as kubectl words them."""
    warn = _once(warn)
    made: list[Part] = []
    try:
        changes = _plan(api, settings)
        return _carry_out(api, settings, changes, made, warn, dry_run)
    except GpuDebugError as error:
        raise GpuDebugError(error.cause, f"{_undo(api, made)}\n{error.next_step}", reason=error.reason) from error
    except KeyboardInterrupt:
        raise GpuDebugError("interrupted", _undo(api, made)) from None


def _plan(api: Api, settings: Settings) -> list[_Change]:
    if settings.pod_monitor and get_if_there(api, group_path(API_VERSIONS["PodMonitor"]), msgspec.Raw) is None:
        raise _no_pod_monitors()
    with _explaining(Part("Namespace", settings.namespace)):
        namespace = Part("Namespace", settings.namespace).read(api)
    if namespace and namespace.metadata.deletion_timestamp:
        raise GpuDebugError(f'namespace "{settings.namespace}" is being deleted', "Try again once it is gone.")

    changes = []
    for wanted in manifests(settings, with_namespace=namespace is None):
        part = Part(wanted["kind"], settings.namespace)
        with _explaining(part):
            existing = get_if_there(api, part.path, _Versioned)
        if existing and not existing.is_ours:
            raise not_ours(part, "Change it with the tool that made it, or install in another namespace with -n.")
        if existing and existing.metadata.deletion_timestamp:
            raise GpuDebugError(f"{part} is being deleted", "Try again once it is gone.")
        changes.append(_Change(part, wanted, existing))
    if not settings.pod_monitor:
        part = Part("PodMonitor", settings.namespace)
        with contextlib.suppress(ApiError):  # who may not read PodMonitors made none
            if (left_over := part.read(api)) and left_over.is_ours:
                changes.append(_Change(part, None, left_over))
    return changes


def _carry_out(
    api: Api, settings: Settings, changes: Sequence[_Change], made: list[Part], warn: Callable[[str], None], dry: bool
) -> list[str]:
    def write(change: _Change) -> None:
        if not change.existing:
            made.append(change.part)  # beforehand, since an answer can be lost
        _send(api, change, warn, dry_run=False)

    # The server judges nothing inside a namespace that does not exist, so a new one has to come first.
    is_new = changes[0].part.kind == "Namespace"
    outcomes = ["created"] * len(changes)
    if is_new:
        _send(api, changes[0], warn, dry_run=True)
    if is_new and dry:
        warn(f'namespace "{settings.namespace}" does not exist yet, so the server could not check what goes into it')
    else:
        if is_new:
            write(changes[0])
        outcomes[is_new:] = [_send(api, change, warn, dry_run=True) for change in changes[is_new:]]
        has_account = any(change.part.kind == "ServiceAccount" and change.existing for change in changes)
        _check_pod(api, settings, NAME if has_account else "default", warn)
    if not dry:
        for change in changes[is_new:]:
            write(change)
    suffix = " (dry run)" if dry else ""
    return [f"{change.part} {outcome}{suffix}" for change, outcome in zip(changes, outcomes, strict=True)]


def _send(api: Api, change: _Change, warn: Callable[[str], None], *, dry_run: bool) -> str:
    with _explaining(change.part):
        if change.wanted is None:
            api.delete(change.part.path, dry_run=dry_run)
            return "deleted"
        answer = api.apply(change.part.path, change.wanted, _Versioned, dry_run=dry_run)
    for warning in answer.warnings:
        warn(warning)
    return "created" if not change.existing else "unchanged" if answer.body == change.existing else "configured"


def _check_pod(api: Api, settings: Settings, account: str, warn: Callable[[str], None]) -> None:
    """Pod Security, quotas and most policies let a DaemonSet in, and then refuse its pods."""
    template = pod_template(settings)
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": template["metadata"] | {"generateName": f"{NAME}-"},
        "spec": template["spec"] | {"serviceAccountName": account},
    }
    deadline = time.monotonic() + _ACCOUNT_WAIT_S
    while True:
        try:
            api.create(pods_path(settings.namespace), pod, Stored, dry_run=True)
            return
        except ApiError as error:
            no_account = "error looking up service account" in error.message
            if no_account and time.monotonic() < deadline:  # a new namespace gets its account a moment later
                time.sleep(0.2)
            elif no_account or missing_right(error):
                warn(f"could not check whether the monitor's pods would be admitted: {error.message}")
                return
            else:
                raise pods_refused(error.message, settings.namespace) from error


def pods_refused(message: str, namespace: str) -> GpuDebugError:
    if level := violated_level(message):
        return GpuDebugError(
            f'namespace "{namespace}" enforces Pod Security "{level}", which forbids the monitor\'s privileged pods',
            "Name a namespace that allows them with -n, or a new one, which is then created for the monitor.",
        )
    return GpuDebugError(
        f"the cluster refuses the monitor's pods: {message}",
        f'They are privileged and share the node\'s PIDs. Ask for an exemption in namespace "{namespace}", '
        "or name another with -n.",
    )


def _undo(api: Api, made: Sequence[Part]) -> str:
    left = []
    for part in reversed(made):
        try:
            api.delete(part.path)
        except GpuDebugError:
            left.append(part)
    if left:
        return f"This may remain: {', '.join(map(str, left))}. Remove it with: kubectl gpu-debug monitor uninstall"
    return "What had been created was removed again." if made else "Nothing was created."


@contextlib.contextmanager
def _explaining(part: Part) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status == 404 and part.kind == "PodMonitor":
            raise _no_pod_monitors() from error
        if error.status not in (400, 403, 422):
            raise
        advice = _ASK_FOR_RIGHTS if missing_right(error) else "Change the flags, or ask the policy's owner to allow it."
        raise GpuDebugError(f"the cluster refuses {part}: {error.message}", advice) from error


def _no_pod_monitors() -> GpuDebugError:
    return GpuDebugError(
        "this cluster has no PodMonitor resource, which comes with the Prometheus Operator",
        "Install the operator, or leave out --pod-monitor: the pods then carry prometheus.io/scrape annotations.",
    )


def _once(warn: Callable[[str], None]) -> Callable[[str], None]:
    said: set[str] = set()

    def warn_once(text: str) -> None:
        if text not in said:
            said.add(text)
            warn(text)

    return warn_once
