"""A trace of one container: preflight, injection, and a session with the agent."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Protocol

from msgspec.structs import replace

from kubectl_gpudebug.cluster.attach.debug_container import AGENT_COMMAND, find_reusable, inject, new_debug_container
from kubectl_gpudebug.cluster.attach.exec_stream import open_exec
from kubectl_gpudebug.cluster.attach.pod_watch import await_exit, await_running, explaining_early_exit, may_have_exited
from kubectl_gpudebug.cluster.attach.preflight import Plan, preflight
from kubectl_gpudebug.cluster.attach.targets import describe_target
from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.containers import choose_container
from kubectl_gpudebug.cluster.client.denials import explain_denial
from kubectl_gpudebug.cluster.client.objects import Container, Pod
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.pod_annotation import why_no_return_probes
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.trace import TraceEnd
from kubectl_gpudebug.session.client import Session

UNCHANGED = "The pod was not changed."
CHECKING = "Waiting for the API server to answer the checks"

_log = logging.getLogger(__name__)


class Progress(Protocol):
    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def backlog(self, text: str) -> None: ...

    def if_slow(self, text: str) -> contextlib.AbstractContextManager[None]: ...

    def waiting(self, text: str) -> contextlib.AbstractContextManager[None]: ...


def aimed_at(request: TraceRequest, pod: Pod, target: Container) -> TraceRequest:
    return replace(
        request,
        container_id=pod.status_of(target.name).container_id.rpartition("://")[2],
        return_probes=request.return_probes and not why_no_return_probes(pod.metadata.annotations),
        host_network=pod.spec.host_network,
        volume_paths=tuple(mount.mount_path for mount in target.volume_mounts),
    )


def explain_exit(api: Api, pod: Pod, target: Container, end: TraceEnd) -> TraceEnd:
    how = await_exit(api, pod, target.name)
    return replace(end, reason="target-exited", detail=how) if how else end


class PodTrace:
    """It keeps no state outside itself, so several may run in threads over one `Api`."""

    def __init__(
        self, api: Api, pod: Pod, container: str | None, image: str, request: TraceRequest, progress: Progress
    ) -> None:
        self._api = api
        self._request = request
        self._progress = progress
        target = choose_container(pod, container)
        debugger = find_reusable(pod, image, target.name) or new_debug_container(image, target.name)
        self.plan = Plan(pod, target, debugger, request.force)
        self.changed_pod = False

    def check(self) -> None:
        with self._progress.if_slow(CHECKING):
            warnings = list(preflight(self._api, self.plan))
        for warning in warnings:
            self._progress.warn(warning)

    def preview(self) -> tuple[str, object]:
        """What would be done, in words, and the object that it would be done with."""
        action = "reused in" if self.plan.reuses else "added to"
        return f'This ephemeral container would be {action} pod "{self.plan.pod.name}"', self.plan.debugger

    @contextlib.contextmanager
    def open(self, meanwhile: Callable[[], object] = lambda: None) -> Iterator[Session]:
        """Yields once the probes are live. `meanwhile` is called before each long wait."""
        with contextlib.ExitStack() as cleanup:
            session = self._reuse(cleanup, meanwhile) if self.plan.reuses else None
            if session is None:
                self._inject()
                meanwhile()
                with explaining_early_exit(self._api, self.plan.pod, self.plan.debugger.name):
                    session = cleanup.enter_context(self._start())
            yield session

    def remains(self) -> str:
        """What the trace has left in the pod, in plain words."""
        if not self.changed_pod:
            return UNCHANGED
        return (
            f'The debug container "{self.plan.debugger.name}" exits by itself about a minute after its last use. '
            "Kubernetes keeps its entry in the pod's spec and status until the pod is deleted."
        )

    def _reuse(self, cleanup: contextlib.ExitStack, meanwhile: Callable[[], object]) -> Session | None:
        """None if the container's wait ran out just as we came."""
        self.check()
        pod, old = self.plan.pod, self.plan.debugger
        self.changed_pod = True
        self._progress.note(f'Reusing debug container "{old.name}"')
        meanwhile()
        try:
            return cleanup.enter_context(self._start())
        except GpuDebugError as error:
            if not (may_have_exited(error) and await_exit(self._api, pod, old.name)):
                raise
        fresh = new_debug_container(old.image, old.target_container_name)
        self.plan = Plan(self._api.get(pod.path, Pod), self.plan.target, fresh, self.plan.force)
        self.changed_pod = False
        return None

    def _inject(self) -> None:
        self.check()
        pod, debugger = self.plan.pod, self.plan.debugger
        self.changed_pod = True  # before the request: if its answer is lost, it may still have been stored
        _log.debug("injecting %s into %s, with image %s", debugger.name, pod.name, debugger.image)
        try:
            inject(self._api, pod, debugger)
        except ApiError as error:
            self.changed_pod = error.status >= 500
            raise explain_denial(error, pod) from error
        self._progress.note(f'Added privileged debug container "{debugger.name}" to pod "{pod.name}"')

    @contextlib.contextmanager
    def _start(self) -> Iterator[Session]:
        pod, target, debugger = self.plan.pod, self.plan.target, self.plan.debugger
        if not pod.status_of(debugger.name).state.running:
            with self._progress.waiting(f'Waiting for node "{pod.spec.node_name}" to pull and start {debugger.image}'):
                pod = await_running(self._api, pod, debugger.name, debugger.image)
        request = replace(aimed_at(self._request, pod, target), inside_pod=True)
        described = replace(describe_target(pod, target), via="pod")
        # The agent lives in the target's PID namespace, so it dies with the target and cannot say so.
        explain_end = functools.partial(explain_exit, self._api, pod, target)
        with contextlib.ExitStack() as cleanup:
            slowly = " (under a small CPU limit, this takes up to 30 s)" if "cpu" in target.resources.limits else ""
            with self._progress.waiting(f"Loading probes{slowly}"):
                channel = open_exec(self._api, pod, debugger.name, AGENT_COMMAND)
                session = Session(
                    channel, described, request, explain_end=explain_end, report_backlog=self._progress.backlog
                )
                cleanup.enter_context(session)
            yield session
