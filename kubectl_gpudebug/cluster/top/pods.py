"""The pods in scope: a paged list, then a watch that keeps it up to date."""

from collections.abc import Callable

import msgspec

from kubectl_gpudebug.cluster.attach.targets import invalid_selector
from kubectl_gpudebug.cluster.client.api import ApiError
from kubectl_gpudebug.cluster.client.objects import pods_path
from kubectl_gpudebug.cluster.top.allocations import may_use_gpus
from kubectl_gpudebug.cluster.top.objects import Metadata, Pod
from kubectl_gpudebug.cluster.top.reader import Reader
from kubectl_gpudebug.cluster.top.scope import Scope
from kubectl_gpudebug.cluster.top.scrapes.exporters import Exporter, decode_pod
from kubectl_gpudebug.errors import GpuDebugError

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_GONE = 410


class _Entry(msgspec.Struct, frozen=True):
    pod: Pod
    exporter: Exporter | None
    matters: bool


class _Subject(msgspec.Struct):
    """Of an event. That of a bookmark is not a valid pod, and that of an error is a status."""

    metadata: Metadata = Metadata()
    code: int = 500


class PodList:
    """One thread lists and watches, and any may look."""

    def __init__(self, reader: Reader, scope: Scope) -> None:
        self._reader, self._scope = reader, scope
        self._path = pods_path(scope.namespace) if scope.namespace else "/api/v1/pods"
        fields = f"metadata.name={scope.pod}" if scope.pod else "" if scope.workload else UNFINISHED
        self._query = {"fieldSelector": fields, "labelSelector": scope.selector}
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._version = ""

    def all(self) -> list[Pod]:
        return [entry.pod for entry in self._entries.copy().values()]

    def exporters(self) -> list[Exporter]:
        return [entry.exporter for entry in self._entries.copy().values() if entry.exporter]

    def gpu_nodes(self) -> set[str]:
        return {entry.pod.spec.node_name for entry in self._entries.copy().values() if entry.matters} - {""}

    def read(self) -> None:
        entries, version = {}, ""
        try:
            for page, page_version in self._reader.pages(self._path, msgspec.Raw, self._query):
                entries.update({entry.pod.key: entry for entry in map(self._entry, page)})
                version = page_version
        except ApiError as error:
            raise self._explained(error) from error
        self._entries, self._version = entries, version

    def watch(self, on_contact: Callable[[], None]) -> None:
        """Follows the changes until the server ends the watch. Call it again to carry on from there."""
        if not self._version:
            self.read()
        try:
            for event in self._reader.events(self._path, self._query, self._version, on_contact):
                if event.type == "ERROR":
                    raise ApiError(msgspec.json.decode(event.object, type=_Subject).code, bytes(event.object))
                about = msgspec.json.decode(event.object, type=_Subject).metadata
                if event.type == "DELETED":
                    self._entries.pop((about.namespace, about.name), None)
                elif event.type != "BOOKMARK":
                    self._entries[about.namespace, about.name] = self._entry(event.object)
                self._version = about.resource_version
        except ApiError as error:
            # Without the right to watch, listing again still keeps up.
            if error.status in (_GONE, 403):
                self._version = ""
            if error.status != _GONE:
                raise

    def _entry(self, raw: msgspec.Raw) -> _Entry:
        try:
            pod, exporter = decode_pod(raw)
        except msgspec.DecodeError as error:
            raise GpuDebugError(f"the API server sent a malformed pod: {error}", "Check the context.") from error
        return _Entry(pod, exporter, self._scope.named or may_use_gpus(pod))

    def _explained(self, error: ApiError) -> GpuDebugError:
        if error.status == 403 and not self._scope.namespace:
            return GpuDebugError("you may not list the pods of all namespaces", "Name one with -n instead of -A.")
        if error.status == 400 and self._scope.selector:
            return invalid_selector(error)
        return GpuDebugError(error.cause, error.next_step)
