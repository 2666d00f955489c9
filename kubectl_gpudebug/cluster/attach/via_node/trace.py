"""A trace of one container from a short-lived pod on its node. The target's pod is only read."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from kubectl_gpudebug.cluster.attach import preflight
from kubectl_gpudebug.cluster.attach.debug_container import AGENT_COMMAND, new_debug_container
from kubectl_gpudebug.cluster.attach.exec_stream import open_exec
from kubectl_gpudebug.cluster.attach.pod_trace import CHECKING, UNCHANGED, Progress, aimed_at, explain_exit
from kubectl_gpudebug.cluster.attach.pod_watch import START_LIMIT_S, explaining_early_exit, follow, has_started
from kubectl_gpudebug.cluster.attach.targets import describe_target
from kubectl_gpudebug.cluster.attach.via_node.checks import check_job, explain_job_denial
from kubectl_gpudebug.cluster.attach.via_node.job import CONTAINER, NO_DEADLINE, AgentJob
from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.containers import choose_container
from kubectl_gpudebug.cluster.client.objects import Pod, PodList, pods_path
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.trace import TraceEnd
from kubectl_gpudebug.session.client import Session

_POD_WITHIN_S = 60.0
_POLL_S = 0.2
_TARGET_CHECKS = (preflight.check_workload, preflight.check_runtime, preflight.check_running)
_PULL_ADVICE = "Check the name, and that the node can pull it. Name a secret for its registry with --agent-pull-secret."

_log = logging.getLogger(__name__)


class NodeTrace:
    """Has the methods of `PodTrace`."""

    changed_pod = False

    def __init__(
        self,
        api: Api,
        pod: Pod,
        container: str | None,
        image: str,
        request: TraceRequest,
        progress: Progress,
        *,
        namespace: str,
        pull_secrets: tuple[str, ...] = (),
    ) -> None:
        self._api = api
        self._request = request
        self._progress = progress
        target = choose_container(pod, container)
        self.plan = preflight.Plan(pod, target, new_debug_container(image, target.name))
        self.job = AgentJob(self.plan.debugger.name, namespace, pod.spec.node_name, image, pull_secrets)
        self._existence = threading.Lock()
        self._may_exist = self._withdrawn = False

    def check(self) -> None:
        with self._progress.if_slow(CHECKING):
            warnings = [each for check in _TARGET_CHECKS for each in preflight.run_check(check, self._api, self.plan)]
            warnings += check_job(self._api, self.job)
        for warning in warnings:
            self._progress.warn(warning)

    def preview(self) -> tuple[str, object]:
        return f'This Job would be created in namespace "{self.job.namespace}"', self.job.manifest()

    @contextlib.contextmanager
    def open(self, meanwhile: Callable[[], object] = lambda: None) -> Iterator[Session]:
        self.check()
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.withdraw)
            self._create()
            meanwhile()
            with self._progress.waiting(f'Waiting for node "{self.job.node}" to pull and start {self.job.image}'):
                agent = self._await_running(self._await_pod())
            with self._progress.waiting("Loading probes"), explaining_early_exit(self._api, agent, CONTAINER):
                self._api.patch(self.job.path, NO_DEADLINE, msgspec.Raw)
                session = cleanup.enter_context(self._session(agent))
            yield session

    def remains(self) -> str:
        return UNCHANGED

    def withdraw(self) -> None:
        """Deletes the Job and its pod. Any thread may call it, also while `open` is under way."""
        with self._existence:
            self._withdrawn = True
            if not self._may_exist:
                return
            self._may_exist = False
            try:
                if self._api.delete(self.job.path):
                    self._progress.note(f'Deleted job "{self.job.name}"')
            except GpuDebugError as error:
                self._progress.warn(f'job "{self.job.name}" is left to remove itself, because {error.cause}')

    def _create(self) -> None:
        job = self.job
        with self._existence:
            if self._withdrawn:
                raise GpuDebugError("interrupted before the trace began", "Run the command again.")
            self._may_exist = True  # before the request: if its answer is lost, it may still have been stored
            _log.debug("creating job %s/%s on node %s, with image %s", job.namespace, job.name, job.node, job.image)
            try:
                self._api.create(job.collection, job.manifest(), msgspec.Raw)
            except ApiError as error:
                self._may_exist = error.status >= 500
                raise explain_job_denial(error, job) from error
        self._progress.note(f'Created privileged job "{job.name}" in namespace "{job.namespace}"')

    def _await_pod(self) -> Pod:
        give_up_at = time.monotonic() + _POD_WITHIN_S
        while time.monotonic() < give_up_at:
            if pods := self._api.get(pods_path(self.job.namespace), PodList, self.job.pod_query).items:
                return pods[0]
            time.sleep(_POLL_S)
        raise GpuDebugError(
            f'job "{self.job.name}" got no pod within {_POD_WITHIN_S:.0f} s',
            f"A policy may admit that pod from you, but not from the Job controller. {self._see_events()}",
        )

    def _await_running(self, agent: Pod) -> Pod:
        for current in follow(self._api, agent, START_LIMIT_S):
            if current is None:
                raise GpuDebugError("the agent's pod was deleted while it was starting", self._see_events())
            if current.status.phase == "Failed" and current.status.reason:
                raise GpuDebugError(
                    f'node "{self.job.node}" turned the agent\'s pod away ({current.status.reason}): '
                    + current.status.message,
                    f"See what the node has left with: kubectl describe node {self.job.node}",
                )
            if has_started(current, CONTAINER, self.job.image, _PULL_ADVICE, self._denial_advice()):
                return current
        raise GpuDebugError(f"the agent's pod did not start within {START_LIMIT_S // 60} minutes", self._see_events())

    def _denial_advice(self) -> str | None:
        if not (secrets := ", ".join(self.job.pull_secrets)):
            return None
        return (
            f'No login in namespace "{self.job.namespace}" let it in (tried: {secrets}). '
            "Name a docker-registry secret of that namespace, for this registry, with --agent-pull-secret."
        )

    def _session(self, agent: Pod) -> Session:
        # The container may have restarted while the image was pulled.
        pod, target = self._api.get(self.plan.pod.path, Pod), self.plan.target
        if pod.metadata.uid != self.plan.pod.metadata.uid:
            raise GpuDebugError(f'pod "{pod.name}" was replaced while the agent started', "Run the command again.")
        preflight.require_running(pod, target)

        def explain_end(end: TraceEnd) -> TraceEnd:
            return explain_exit(self._api, pod, target, end) if end.reason == "target-exited" else end

        return Session(
            open_exec(self._api, agent, CONTAINER, AGENT_COMMAND),
            replace(describe_target(pod, target), via="node"),
            replace(aimed_at(self._request, pod, target), own_pod=True),
            explain_end=explain_end,
            report_backlog=self._progress.backlog,
        )

    def _see_events(self) -> str:
        return f"See why with: kubectl get events -n {self.job.namespace} | grep {self.job.name}"
