"""Reads of what may not be there, or may not fit in one page."""

from collections.abc import Iterator
from typing import TypeVar

import msgspec

from kubectl_gpudebug.cluster.client.api import Api, ApiError, Query
from kubectl_gpudebug.cluster.client.objects import Object

T = TypeVar("T")


class _Continuation(Object, frozen=True):
    token: str = msgspec.field(default="", name="continue")


class _Page(Object, frozen=True):
    items: tuple[msgspec.Raw, ...] | None = None
    metadata: _Continuation = _Continuation()


def get_if_there(api: Api, path: str, kind: type[T], query: Query | None = None) -> T | None:
    try:
        return api.get(path, kind, query)
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def list_of(api: Api, path: str, kind: type[T], **selectors: str) -> Iterator[T]:
    """Nothing, if the cluster has no such resource."""
    query = {**selectors, "limit": "500"}
    while page := get_if_there(api, path, _Page, query):
        yield from (msgspec.json.decode(item, type=kind) for item in page.items or ())
        if not page.metadata.token:
            return
        query["continue"] = page.metadata.token
