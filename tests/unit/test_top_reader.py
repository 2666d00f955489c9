"""What a real API server cannot be made to do on cue: expire a watch, drop a connection, or relay a bad scrape."""

import gzip
import http.server
import json
import queue
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest

from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.kubeconfig import Cluster, Context, User
from kubectl_gpudebug.cluster.top.feed import Feed
from kubectl_gpudebug.cluster.top.scope import Scope
from kubectl_gpudebug.cluster.top.survey import snapshot
from tests.bed.host import wait_for
from tests.dcgm_exporter import LAYOUTS, Device, scrape

LAUNCHES = b'gpu_debug_estimated_launches_per_second{namespace="default",pod="a",container="main"} %d\n'


def pod(name, node="n", version="1", labels=None):
    limits = {} if labels else {"nvidia.com/gpu": "1"}
    return {
        "metadata": {"name": name, "namespace": "default", "resourceVersion": version, "labels": labels or {}},
        "spec": {"nodeName": node, "containers": [{"name": "main", "resources": {"limits": limits}}]},
        "status": {"phase": "Running"},
    }


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        query = dict(parse_qsl(url.query))
        if "watch" in query:
            self.watch(query["resourceVersion"])
        elif url.path == "/api/v1/pods":
            server.listers.append(self.client_address)
            at = int(query.get("continue", 0))
            position = {"resourceVersion": "1", "continue": str(at + 2) if server.pods[at + 2 :] else ""}
            self.answer(200, json.dumps({"metadata": position, "items": server.pods[at : at + 2]}).encode())
            self.close_connection = server.drops_connections
        else:
            self.answer(*server.answers.get(url.path, (404, b"{}")))

    def answer(self, status, body):
        body = gzip.compress(body, 1) if status == 200 else body
        self.send_response(status)
        self.send_header("Content-Encoding", "gzip" if status == 200 else "identity")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def watch(self, version):
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        self.server.watched_from.put(version)
        for event in iter(self.server.events.get, None):
            self.wfile.write(json.dumps({"type": event[0], "object": event[1]}).encode() + b"\n")
            if event[0] == "ERROR":
                return

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pods, server.listers, server.drops_connections = [], [], False
        server.answers = {"/api/v1/nodes": (200, b'{"metadata": {}, "items": []}')}
        server.events, server.watched_from = queue.Queue(), queue.Queue()
        server.api = Api(Context("test", Cluster(f"http://127.0.0.1:{server.server_port}"), User(), "default"))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.events.put(None)
        server.shutdown()


@pytest.mark.parametrize(("drops", "connections"), [(False, 1), (True, 3)])
def test_pages_share_a_connection_unless_the_server_drops_it(server, drops, connections):
    server.pods, server.drops_connections = [pod(name) for name in "abcde"], drops

    fleet = snapshot(server.api, Scope())

    assert [each.name for each in fleet.pods] == list("abcde")
    assert len(set(server.listers)) == connections


def test_a_watch_resumes_from_its_bookmark_and_lists_again_when_that_has_expired(server, monkeypatch):
    monkeypatch.setattr("kubectl_gpudebug.cluster.top.feed._LONGEST_PAUSE_S", 0.5)
    server.pods = [pod("a")]
    with Feed(server.api, Scope()) as feed:

        def names():
            return [each.name for each in feed.latest().pods]

        assert server.watched_from.get(timeout=30) == "1"
        bookmark = {"metadata": {"resourceVersion": "9"}, "spec": {"containers": None}, "status": {}}
        for event in (("ADDED", pod("b")), ("DELETED", pod("a")), ("BOOKMARK", bookmark), None):
            server.events.put(event)
        assert (server.watched_from.get(timeout=30), names(), len(server.listers)) == ("9", ["b"], 1)

        server.pods = [pod("c")]
        server.events.put(("ERROR", {"kind": "Status", "code": 410, "message": "too old"}))
        assert (server.watched_from.get(timeout=30), names()) == ("1", ["c"])

        server.events.put(("ERROR", {"kind": "Status", "code": 500, "message": "etcd is down"}))
        wait_for(lambda: feed.latest().notes[0].id == "pods-unreadable", "the note", 30, 0.01)
        assert names() == ["c"]
        wait_for(lambda: feed.latest().notes[0].id == "no-source", "the note to go", 30, 0.01)


@pytest.mark.parametrize(
    ("answer", "explanation"),
    [
        ((200, b"#" * (9 << 20)), "larger than 8 MiB"),
        ((200, b"\xff<html>"), "none of the"),
        ((401, b"no"), "status 401"),
    ],
    ids=["huge", "garbled", "refused"],
)
def test_a_bad_scrape_costs_only_its_own_node(server, answer, explanation):
    for node, served in (("good", (200, scrape([Device(0, "on-good")]).encode())), ("bad", answer)):
        server.pods += [pod(f"on-{node}", node), pod(node, node, labels=LAYOUTS["gke"])]
        server.answers[f"/api/v1/namespaces/default/pods/{node}:9400/proxy/metrics"] = served

    fleet = snapshot(server.api, Scope())

    assert {each.name: len(each.gpus) for each in fleet.pods} == {"on-good": 1, "on-bad": 0}
    (note,) = fleet.notes
    assert (note.id, note.nodes, explanation in note.cause) == ("bad-scrape", ("bad",), True)
    assert (fleet.sources[0].answered, fleet.sources[0].asked) == (1, 2)


def test_the_feed_keeps_scraping_and_keeps_the_last_figures_of_a_source_that_fails(server):
    path = "/api/v1/namespaces/default/pods/ours:9410/proxy/metrics"
    server.pods = [pod("a"), pod("ours", labels={"app.kubernetes.io/name": "gpu-debug-monitor"})]

    def launches():
        rate = feed.latest().pods[0].activity.launches_per_s
        return rate and rate.value

    server.answers[path] = (200, LAUNCHES % 5)
    with Feed(server.api, Scope(), interval_s=0.1) as feed:
        wait_for(lambda: launches() == 5, "the first scrape", 30, 0.02)
        server.answers[path] = (200, LAUNCHES % 7)
        wait_for(lambda: launches() == 7, "a later scrape", 30, 0.02)
        server.answers[path] = (503, b'{"kind": "Status", "message": "no route to host"}')
        wait_for(lambda: feed.latest().notes[0].id == "unreachable", "the note", 30, 0.02)
        assert launches() == 7


def test_claims_are_read_from_a_beta_where_there_is_no_v1(server):
    server.pods = [pod("a", labels={"app": "trainer"})]
    server.pods[0]["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "mine"}]
    requests = [{"deviceClassName": "gpu.nvidia.com", "count": 2}]
    claim = {"metadata": {"name": "mine", "namespace": "default"}, "spec": {"devices": {"requests": requests}}}
    page = json.dumps({"metadata": {}, "items": [claim]}).encode()
    server.answers["/apis/resource.k8s.io/v1beta1/resourceclaims"] = (200, page)

    assert snapshot(server.api, Scope()).pods[0].allocations[0].count == 2


def test_slices_give_a_dra_node_its_capacity_and_only_those_with_claims_hear_that_they_are_forbidden(server):
    path = "/apis/resource.k8s.io/v1/resourceslices"
    spec = {"driver": "gpu.nvidia.com", "nodeName": "n", "pool": {"name": "n"}, "devices": [{"name": "a"}] * 2}
    for place, item in ((path, {"spec": spec}), ("/api/v1/nodes", {"metadata": {"name": "n"}})):
        server.answers[place] = (200, json.dumps({"metadata": {}, "items": [item]}).encode())
    assert [(node.capacity, node.free) for node in snapshot(server.api, Scope()).nodes] == [(2, 2)]

    server.answers[path] = (403, b"{}")
    assert not snapshot(server.api, Scope()).notes
    server.pods = [pod("a")]
    server.pods[0]["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "mine"}]
    assert "slices-forbidden" in [note.id for note in snapshot(server.api, Scope()).notes]


def test_a_pod_that_the_monitor_leaves_out_is_not_blamed_on_dcgm(server):
    server.pods = [pod("skipped"), pod("ours", labels={"app.kubernetes.io/name": "gpu-debug-monitor"})]
    server.answers["/api/v1/namespaces/default/pods/ours:9410/proxy/metrics"] = (200, LAUNCHES % 5)

    (note,) = snapshot(server.api, Scope()).notes

    assert ("--only-namespace" in note.next_step, "DCGM" in note.next_step) == (True, False)
    assert note.next_step.endswith("top skipped -n default --inject")
