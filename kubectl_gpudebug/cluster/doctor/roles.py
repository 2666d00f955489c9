"""The table of rights as Roles and ClusterRoles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from kubectl_gpudebug.cluster.client.rights import WAYS, Place, Right, verbs_by_resource
from kubectl_gpudebug.cluster.top.scrapes.exporters import SOURCE_NAMESPACES

_ELSEWHERE = {
    "agent": "It belongs in a namespace that admits privileged pods: --agent-namespace.",
    "sources": "It belongs in the namespace of the monitor or dcgm-exporter: --source-namespace.",
}


@dataclass(frozen=True)
class Role:
    way: str
    place: Place
    namespace: str | None  # None leaves it to kubectl
    rights: Sequence[Right]

    @property
    def kind(self) -> str:
        return "ClusterRole" if self.place == "cluster" else "Role"

    @property
    def name(self) -> str:
        return f"gpu-debug-{self.way}" + (f"-{self.place}" if self.place in _ELSEWHERE else "")

    def manifest(self) -> dict[str, Any]:
        rules = [
            {"apiGroups": [right.group], "resources": [right.plural], "verbs": verbs}
            | ({"resourceNames": [right.name]} if right.name else {})
            for right, verbs in verbs_by_resource(self.rights).items()
        ]
        metadata = {"name": self.name} | ({"namespace": self.namespace} if self.namespace else {})
        return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": self.kind, "metadata": metadata, "rules": rules}

    def remarks(self) -> Iterator[str]:
        kind, where = self.kind.lower(), f" -n {self.namespace}" if self.namespace else ""
        yield f"Bind it: kubectl create {kind}binding {self.name}{where} --{kind}={self.name} --user=USER"
        if self.place in _ELSEWHERE:
            yield _ELSEWHERE[self.place]
        if self.place == "sources" and self.way != "top-all" and self.namespace not in SOURCE_NAMESPACES:
            yield f"Without the role for top-all, they are found only in yours and in {', '.join(SOURCE_NAMESPACES)}."
        if (self.way, self.place) == ("monitor", "namespace"):
            yield "It belongs in the monitor's namespace, which must exist and admit privileged pods: -n."
        for serves in dict.fromkeys(right.serves for right in self.rights if right.serves):
            yield f"Only for {serves}: {in_words([right for right in self.rights if right.serves == serves])}"
        for right in self.rights:
            if right.since:
                yield f"Only from Kubernetes {'.'.join(map(str, right.since))} on: {right}"


def roles(way: str, namespaces: Mapping[Place, str | None]) -> list[Role]:
    by_place = {place: [right for right in WAYS[way] if right.place == place] for place in get_args(Place)}
    return [Role(way, place, namespaces.get(place), rights) for place, rights in by_place.items() if rights]


def in_words(rights: Sequence[Right]) -> str:
    return ", ".join(f"{'/'.join(verbs)} {right.plural}" for right, verbs in verbs_by_resource(rights).items())
