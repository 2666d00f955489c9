"""TYPE/NAME as a TARGET, and names that are nearly right, against a stand-in API server."""

import http.server
import json
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.records.trace import Workload
from tests.unit import traces
from tests.unit.in_process import gpu_debug
from tests.unit.recorded import saved

FOR_ALL = "kubectl gpu-debug explain job/llama -n ml --all-pods"


def pod(name, app, phase="Failed"):
    state = {"running": {}} if phase == "Running" else {"terminated": {"exitCode": int(phase == "Failed")}}
    return {
        "metadata": {"name": name, "namespace": "ml", "labels": {"app": app}},
        "spec": {"nodeName": "n", "containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]},
        "status": {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]},
    }


def workload(name, **spec):
    return {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, **spec}}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        kind, _, name = url.path.partition("/namespaces/ml/")[2].partition("/")
        name = name or query.get("fieldSelector", "").partition("metadata.name=")[2]
        app = query.get("labelSelector", "").removeprefix("app=")
        items = [
            each
            for each in self.server.objects.get(kind, ())
            if name in ("", each["metadata"]["name"]) and (not app or each["metadata"]["labels"]["app"] == app)
        ]
        if url.path.endswith(kind):
            status, body = (403, {}) if kind in self.server.forbidden else (200, {"metadata": {}, "items": items})
        else:
            status, body = (200, items[0]) if items else (404, {})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def cluster(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.forbidden = set()
        server.objects = {
            "pods": [
                *(pod(f"llama-{index}-x7k2p", "llama") for index in range(3)),
                pod("vllm-7d9f8b6c5-q2w4z", "vllm", "Running"),
                pod("notebook-0", "notebook", "Running"),
            ],
            "jobs": [workload("llama", parallelism=3, completions=3)],
            "deployments": [workload("vllm", replicas=1)],
            "replicasets": [workload("vllm-7d9f8b6c5")],
        }
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "namespace": "ml"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        server.run = lambda *arguments: gpu_debug(*arguments, "--kubeconfig", tmp_path / "config")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_explain_says_in_its_verdict_that_it_saw_one_pod_and_how_to_see_all(cluster, tmp_path):
    text = cluster.run("explain", "job/llama", "--record", tmp_path / "one.gpudebug").stdout
    answer = json.loads(gpu_debug("explain", tmp_path / "one.gpudebug", "-o", "json").stdout)

    assert text.startswith("ml/llama-0-x7k2p on n (1 of the 3 pods of job/llama)")
    assert f"This saw only 1 of the 3 pods of job/llama. For all: {FOR_ALL}" in text
    assert answer["target"]["workload"] == {"name": "job/llama", "pods": 3}
    assert answer["next_step"].endswith(FOR_ALL)


@pytest.mark.parametrize(
    ("pods", "parallelism", "counted"),
    [
        ([("a", "Running")], 4, 4),
        ([("a", "Failed"), ("b", "Succeeded"), ("c", "Running")], 1, None),
    ],
    ids=["missing pods count", "replaced and finished pods do not"],
)
def test_the_count_is_of_the_pods_that_should_be_working(cluster, pods, parallelism, counted):
    cluster.objects["pods"] = [pod(name, "llama", phase) for name, phase in pods]
    cluster.objects["jobs"] = [workload("llama", parallelism=parallelism)]

    found = json.loads(cluster.run("explain", "job/llama", "-o", "json").stdout)["target"]["workload"]

    assert (found and found["pods"]) == counted


def test_every_view_of_such_a_recording_says_so(tmp_path):
    target, *rest = traces.training()
    one = saved(tmp_path / "one.gpudebug", [replace(target, workload=Workload("job/llama", 3)), *rest])
    gpu_debug("export", one, "--format", "html", cwd=tmp_path)

    assert FOR_ALL in (tmp_path / "one.html").read_text()
    assert FOR_ALL in gpu_debug("replay", one).stdout
    assert json.loads(gpu_debug("replay", one, "-o", "ndjson").stdout.splitlines()[0])["workload"]["pods"] == 3
    other = saved(tmp_path / "other.gpudebug", traces.training())
    assert "one.gpudebug is 1 of the 3 pods of job/llama" in " ".join(gpu_debug("compare", one, other).stdout.split())


def test_top_shows_all_the_pods_of_a_workload_and_no_others(cluster):
    answer = json.loads(cluster.run("top", "job/llama", "-o", "json").stdout)
    table = cluster.run("top", "job/llama")

    assert [each["name"] for each in answer["pods"]] == [f"llama-{index}-x7k2p" for index in range(3)]
    assert table.stdout.count("llama-") == 3
    assert "Chose" not in table.stderr


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("notebok-0", "notebook-0"),
        ("note", "notebook-0"),
        ("llama", "job/llama"),
        ("deploy/llama", "job/llama"),
        ("job/lama", "job/llama"),
        ("job/notebook-0", "notebook-0"),
        ("llama-1", "llama-1-x7k2p"),
        ("vlm", "deployment/vllm"),
        ("vllm-55c4d77b9-gone1", "deployment/vllm"),
        ("postgres", None),
    ],
)
def test_a_name_that_is_nearly_right_suggests_the_pod_or_workload(cluster, typed, meant):
    done = cluster.run("explain", typed)

    first = done.stderr.partition("Did you mean ")[2].partition("?")[0].split(" or ")[0]
    assert (done.returncode, first or None) == (1, meant)
    assert done.stderr.startswith("error: there is no ")


def test_without_the_right_to_list_workloads_the_pods_and_their_owners_are_suggested(cluster):
    cluster.forbidden = {"jobs", "deployments"}
    cluster.objects["pods"][0]["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "llama"}]

    assert "Did you mean job/llama?" in cluster.run("top", "llama").stderr
    assert "Did you mean vllm-7d9f8b6c5-q2w4z?" in cluster.run("top", "vllm").stderr
    cluster.forbidden.add("pods")
    assert cluster.run("top", "llama").stderr.startswith('error: there is no pod "llama" in namespace "ml"\nCheck')
