"""Opening a trace of a TARGET or a --pid, for every verb that traces."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import typer
from msgspec.structs import replace

from kubectl_gpudebug.cluster.api import Api
from kubectl_gpudebug.cluster.kubeconfig import ClusterFlags, load_context
from kubectl_gpudebug.cluster.objects import Pod
from kubectl_gpudebug.cluster.pod_trace import PodTrace, Progress
from kubectl_gpudebug.cluster.targets import POD, Reference, find_pods, parse_reference
from kubectl_gpudebug.commands.job_folder import is_job_folder
from kubectl_gpudebug.commands.progress import StderrProgress, say
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.source import RecordSource
from kubectl_gpudebug.records.trace import Target
from kubectl_gpudebug.session.client import Session
from kubectl_gpudebug.session.local import start_local_agent

_ECHO_S = 0.25  # `timeout` and `sudo` may deliver one interrupt twice


@dataclass(frozen=True)
class PodChoice:
    target: str
    container: str | None
    image: str | None
    cluster: ClusterFlags


@dataclass(frozen=True)
class FoundPod:
    api: Api
    pod: Pod
    container: str | None
    image: str | None

    def plan(self, request: TraceRequest, progress: Progress) -> PodTrace:
        if not self.image:
            raise GpuDebugError(
                "no debug image is configured, and there is no default because it runs privileged",
                "Build debug-image/Dockerfile, push it where your nodes can pull it, "
                "and name it with --image or GPU_DEBUG_IMAGE.",
            )
        return PodTrace(self.api, self.pod, self.container, self.image, request, progress)


@dataclass(frozen=True)
class OpenTrace:
    source: RecordSource
    subject: str  # what is traced, in words
    remains: str  # what the trace leaves behind, in words


def choose_subject(
    target: str | None, pid: int | None, container: str | None, image: str | None, cluster: ClusterFlags
) -> PodChoice | int:
    if target is not None and pid is None:
        return PodChoice(target, container, image, cluster)
    if target is not None or pid is None:
        raise typer.BadParameter("give either a TARGET or --pid")
    if container or cluster != ClusterFlags():
        raise typer.BadParameter("--pid traces a local process, so it takes no container or cluster flags")
    return pid


def recording_named(text: str) -> Path | None:
    """An existing file wins over a TARGET. What can only be a path is one, so that the error is about the file."""
    path = Path(text)
    with contextlib.suppress(OSError):
        if is_job_folder(path) or (path.exists() and not path.is_dir()):
            return path
    return path if text.startswith((".", "/", "~")) or text.endswith(("/", ".gpudebug")) else None


def reference_in(target: str) -> Reference:
    try:
        return parse_reference(target)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="TARGET") from error


def find_pod(choice: PodChoice) -> FoundPod:
    reference = reference_in(choice.target)
    api = Api(load_context(choice.cluster))
    pods = find_pods(api, reference)
    if reference.kind is not POD:
        say(f'Chose pod "{pods[0].name}" of {reference}' + (f", which has {len(pods)}" if pods[1:] else ""))
    return FoundPod(api, pods[0], choice.container, choice.image)


def plan_pod_trace(choice: PodChoice, request: TraceRequest) -> PodTrace:
    return find_pod(choice).plan(request, StderrProgress())


def in_words(trace: PodTrace) -> str:
    pod, container = trace.plan.pod, trace.plan.target
    return f"{pod.metadata.namespace}/{pod.name} (container {container.name}, node {pod.spec.node_name})"


@contextlib.contextmanager
def saying_what_remains(trace: PodTrace) -> Iterator[None]:
    """Adds to a failure whether the pod was changed."""
    try:
        yield
    except GpuDebugError as error:
        raise GpuDebugError(error.cause, f"{trace.remains()}\n{error.next_step}", reason=error.reason) from error
    except KeyboardInterrupt:
        raise GpuDebugError("interrupted before the trace began", trace.remains()) from None


@contextlib.contextmanager
def open_trace(
    subject: PodChoice | int, request: TraceRequest, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[OpenTrace]:
    """Yields once the probes are live. From then on, Ctrl-C and SIGTERM end the trace in order."""
    with contextlib.ExitStack() as cleanup:
        if isinstance(subject, int):
            target = Target(node=os.uname().nodename, pid=subject)
            session = Session(start_local_agent(), target, replace(request, pid=subject))
            opened = OpenTrace(cleanup.enter_context(session), f"process {subject}", "")
        else:
            trace = plan_pod_trace(subject, request)
            with saying_what_remains(trace):
                session = cleanup.enter_context(trace.open(meanwhile))
            opened = OpenTrace(session, in_words(trace), trace.remains())
        cleanup.enter_context(stopping_on_signals(session.stop))
        yield opened


@contextlib.contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """A second Ctrl-C kills the client. That is safe: the agent detaches when its input ends."""
    interrupted_at: float | None = None

    def on_signal(number: int, _: FrameType | None) -> None:
        nonlocal interrupted_at
        stop()
        if number != signal.SIGINT:
            return
        if interrupted_at is None:
            interrupted_at = time.monotonic()
        elif time.monotonic() - interrupted_at > _ECHO_S:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)

    previous = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
