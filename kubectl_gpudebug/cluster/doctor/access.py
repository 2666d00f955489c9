"""Which rights of the table the user lacks, by access reviews."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from kubectl_gpudebug.analysis.model.checklist import Check
from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.objects import Object
from kubectl_gpudebug.cluster.client.rights import WAYS, Right
from kubectl_gpudebug.cluster.doctor.roles import in_words
from kubectl_gpudebug.cluster.doctor.scope import Scope, ask_for, rbac_command
from kubectl_gpudebug.monitor.manifest.settings import DEFAULT_NAMESPACE

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_CONCURRENCY = 16
# These two have checks that tell of their rights.
_OTHER_WAYS = [way for way in WAYS if way not in ("via-node", "doctor")]


class _Question(NamedTuple):
    verb: str
    group: str
    resource: str
    subresource: str
    namespace: str
    name: str


class _Verdict(Object, frozen=True):
    allowed: bool = False


class _Review(Object, frozen=True):
    status: _Verdict


def check_rights(scope: Scope) -> Iterator[Check]:
    """Those in the sources' namespace are left to the check that finds the sources."""
    main = "via-node" if scope.from_node else "attach"
    questions = {
        way: {
            right: _question(scope, way, right)
            for right in WAYS[way]
            if right.place != "sources" and right.since <= scope.version
        }
        for way in (main, *_OTHER_WAYS)
    }
    distinct = list({question for asked in questions.values() for question in asked.values()})
    with ThreadPoolExecutor(_CONCURRENCY) as pool:
        allowed = dict(zip(distinct, pool.map(lambda each: _may(scope.api, each), distinct), strict=True))
    lacks = {way: [right for right in asked if not allowed[asked[right]]] for way, asked in questions.items()}

    route = "trace from the node" if scope.from_node else "attach"
    if missing := lacks.pop(main):
        flags = ("--agent-namespace", scope.agent_namespace) if scope.from_node and scope.agent_namespace else ()
        detail = f"to {route} you lack: {in_words(missing)}"
        yield Check("rights", "fail", detail, ask_for([main], scope.namespace, *flags))
    else:
        yield Check("rights", "pass", f'you may {route} in namespace "{scope.namespace}"')

    lacks.pop("attach", None)
    own = {way: [right for right in rights if right not in WAYS["attach"]] for way, rights in lacks.items()}
    if lines := [_shortfall(way, rights) for way, rights in own.items() if rights]:
        here = [way for way in own if own[way] and way != "monitor"]
        commands = [rbac_command(here, scope.namespace)] if here else []
        commands += [rbac_command(["monitor"], DEFAULT_NAMESPACE)] if own["monitor"] else []
        yield Check("other-rights", "warn", "\n".join(lines), "\n  ".join(["Ask for those that you want:", *commands]))
    else:
        yield Check("other-rights", "pass", f"you also have those for {', '.join(own)}")


def _shortfall(way: str, missing: list[Right]) -> str:
    if needed := [right for right in missing if not right.serves]:
        return f"{way} fails, for want of: {in_words(needed)}"
    return f"{way} goes without {'; '.join(dict.fromkeys(right.serves for right in missing))}"


def _question(scope: Scope, way: str, right: Right) -> _Question:
    home = DEFAULT_NAMESPACE if way == "monitor" else scope.namespace
    namespace = {"cluster": "", "agent": scope.agent_namespace or home}.get(right.place, home)
    resource, _, subresource = right.plural.partition("/")
    name = right.name
    # A role may be held to one pod by its name.
    if scope.plan and right in WAYS["attach"]:
        name = scope.plan.pod.name
    return _Question(right.verb, right.group, resource, subresource, namespace, name)


def _may(api: Api, question: _Question) -> bool:
    return api.create(_REVIEWS, {"spec": {"resourceAttributes": question._asdict()}}, _Review).body.status.allowed
