"""A namespace to measure in."""

import secrets
from contextlib import contextmanager

from tests.bed import lifecycle
from tests.bed.cluster import Cluster
from tests.bed.pods import Namespace


@contextmanager
def bench_namespace():
    cluster = Cluster()
    was_up = lifecycle.is_up(cluster)
    try:
        lifecycle.up(cluster)
        namespace = Namespace(cluster, f"bench-{secrets.token_hex(3)}")
        namespace.create()
        try:
            yield cluster, namespace
        finally:
            namespace.delete()
    finally:
        if not was_up:
            lifecycle.down(cluster)
