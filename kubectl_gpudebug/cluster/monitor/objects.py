"""Where the monitor's objects live in the API, and whether they are ours."""

from typing import NamedTuple
from urllib.parse import quote

import msgspec

from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.lookup import get_if_there
from kubectl_gpudebug.cluster.client.objects import Object, Owner, collection_path
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor.manifest.objects import API_VERSIONS
from kubectl_gpudebug.monitor.manifest.settings import MANAGER, MANAGER_LABEL, NAME


class Labelled(Object, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner_references: tuple[Owner, ...] = ()
    deletion_timestamp: str | None = None


class Stored(Object, frozen=True):
    """Any object."""

    metadata: Labelled

    @property
    def is_ours(self) -> bool:
        return self.metadata.labels.get(MANAGER_LABEL) == MANAGER


class Part(NamedTuple):
    """One object of the monitor that is installed in `namespace`."""

    kind: str
    namespace: str

    def __str__(self) -> str:
        return f"{self.kind.lower()}/{self.namespace if self.kind == 'Namespace' else NAME}"

    @property
    def path(self) -> str:
        if self.kind == "Namespace":
            return f"{path_of_all(self.kind, None)}/{quote(self.namespace, safe='')}"
        return f"{path_of_all(self.kind, self.namespace)}/{NAME}"

    def read(self, api: Api) -> Stored | None:
        return get_if_there(api, self.path, Stored)


def group_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def path_of_all(kind: str, namespace: str | None) -> str:
    group, resource = group_path(API_VERSIONS[kind]), f"{kind.lower()}s"
    return collection_path(group, namespace, resource) if namespace else f"{group}/{resource}"


def not_ours(part: Part, next_step: str) -> GpuDebugError:
    return GpuDebugError(
        f"{part} exists, and gpu-debug did not make it: it lacks the label {MANAGER_LABEL}={MANAGER}", next_step
    )
