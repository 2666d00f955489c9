"""Where `top` gets its snapshots: a cluster, or a scrape alone."""

import contextlib
import dataclasses
import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from kubectl_gpudebug.analysis.fleet.snapshot import Fleet, Note
from kubectl_gpudebug.cluster.attach.targets import selector_of
from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, Context, load_context
from kubectl_gpudebug.cluster.client.objects import POD
from kubectl_gpudebug.cluster.top.feed import Feed
from kubectl_gpudebug.cluster.top.scope import Scope
from kubectl_gpudebug.cluster.top.survey import scrape_alone, snapshot
from kubectl_gpudebug.commands.tracing import FoundPod, PodChoice, find_pod, reference_in
from kubectl_gpudebug.errors import GpuDebugError

_REREAD_S = 5.0
_LARGEST_PIPE_BYTES = 257 << 20  # more than a scrape may be, so that one cut short here is refused


@dataclass(frozen=True)
class Question:
    cluster: ClusterFlags
    target: str | None
    selector: str
    all_namespaces: bool
    dcgm: str | None


@dataclass
class FleetSource:
    read: Callable[[], Fleet]
    survey: Callable[[], Fleet]  # waits for every source, as a live `read` does not
    scope: Scope
    cleanup: contextlib.ExitStack
    context: Context | None = None  # None for a scrape alone
    found: FoundPod | None = None  # the TARGET's pod, or the best of them to inject into


@contextlib.contextmanager
def open_fleet(question: Question, *, live: bool) -> Iterator[FleetSource]:
    with contextlib.ExitStack() as cleanup:
        if question.dcgm is not None:
            question = dataclasses.replace(question, dcgm=_rereadable(question.dcgm, cleanup))
        try:
            source = _from_cluster(question, live, cleanup)
        except GpuDebugError as error:
            if question.dcgm is None or not _needs_no_cluster(question):
                raise
            source = _alone(question, question.dcgm, error, live, cleanup)
        yield source


def _rereadable(dcgm: str, cleanup: contextlib.ExitStack) -> str:
    """A pipe, such as <(curl ...), gives its text only once."""
    with contextlib.suppress(OSError):  # whoever reads it next says why
        if Path(dcgm).is_fifo():
            copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "piped-scrape")
            with open(dcgm, "rb") as pipe:
                copy.write_bytes(pipe.read(_LARGEST_PIPE_BYTES))
            return str(copy)
    return dcgm


def _from_cluster(question: Question, live: bool, cleanup: contextlib.ExitStack) -> FleetSource:
    choice = None if question.target is None else PodChoice(question.target, None, None, question.cluster)
    found = find_pod(choice, quietly=True) if choice else None
    api = found.api if found else Api(load_context(question.cluster))
    namespace = None if question.all_namespaces else api.context.namespace
    if found and found.workload:
        name = found.workload.name
        scope = Scope(namespace, selector_of(api, reference_in(name)), workload=name)
    else:
        scope = Scope(namespace, question.selector, found.pod.name if found else "")
    survey = functools.cache(lambda: snapshot(api, scope, question.dcgm))
    if live:
        feed = cleanup.enter_context(Feed(api, scope, question.dcgm))
        return FleetSource(feed.latest, survey, scope, cleanup, api.context, found)
    survey()
    return FleetSource(survey, survey, scope, cleanup, api.context, found)


def _needs_no_cluster(question: Question) -> bool:
    """A scrape knows neither the pods' labels nor their owners."""
    return not question.selector and (question.target is None or reference_in(question.target).kind is POD)


def _alone(question: Question, dcgm: str, why: GpuDebugError, live: bool, cleanup: contextlib.ExitStack) -> FleetSource:
    namespace = None if question.all_namespaces else question.cluster.namespace
    scope = Scope(namespace, pod="" if question.target is None else reference_in(question.target).name)
    note = Note("no-cluster", f"this is the scrape alone: {why.cause}", why.next_step)

    @functools.lru_cache(maxsize=1)
    def read_in(_period: int) -> Fleet:
        fleet = scrape_alone(dcgm)
        pods = (pod for pod in fleet.pods if namespace in (None, pod.namespace) and scope.pod in ("", pod.name))
        return replace(fleet, pods=tuple(pods), notes=(note, *fleet.notes))

    def read() -> Fleet:
        return read_in(int((time.monotonic() - began_s) / _REREAD_S))

    began_s = time.monotonic()
    first = read()
    if scope.pod and not first.pods:
        raise GpuDebugError(f'{why.cause}, and the scrape has no pod "{scope.pod}"', why.next_step)
    return FleetSource(read if live else lambda: first, lambda: first, scope, cleanup)
