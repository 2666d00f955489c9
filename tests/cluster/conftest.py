"""The `cluster` and `namespace` fixtures. docs/contributing.md shows how to use them."""

import fcntl
import re
import secrets

import pytest

from tests.bed import lifecycle
from tests.bed.cluster import Cluster
from tests.bed.host import ROOT, locked
from tests.bed.pods import Namespace


@pytest.fixture(scope="session")
def cluster():
    """The cluster that `make cluster-up` left, brought up to date; or else one that lasts as long as the tests."""
    current = Cluster()
    if lifecycle.is_up(current):
        lifecycle.up(current)
        yield current
    else:
        yield from _temporary_cluster()


def _temporary_cluster():
    """Shared by pytest-xdist's workers: each holds a shared lock, and the last to leave removes the cluster."""
    cluster = Cluster(ROOT / "build/test-cluster")
    cluster.state.folder.parent.mkdir(exist_ok=True)
    with cluster.state.folder.with_suffix(".users").open("a") as users:
        fcntl.flock(users, fcntl.LOCK_SH)
        try:
            lifecycle.up(cluster)
            yield cluster
        finally:
            with locked(cluster.state.folder.with_suffix(".leaving")):
                if _leave(users):
                    lifecycle.down(cluster)


def _leave(users):
    """Give up the shared lock. Returns whether nobody else holds it."""
    fcntl.flock(users, fcntl.LOCK_UN)
    try:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@pytest.fixture
def namespace(cluster, request):
    """An empty namespace, named after the test and deleted after it."""
    stem = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))[:40].strip("-")
    namespace = Namespace(cluster, f"{stem}-{secrets.token_hex(3)}")
    namespace.create()
    yield namespace
    namespace.delete()


@pytest.fixture
def pod_monitors_alone(cluster):
    """For a test that creates and deletes the PodMonitor resource, of which a cluster has one."""
    with locked(cluster.state.folder.with_suffix(".podmonitors")):
        yield
