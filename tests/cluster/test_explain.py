"""`explain` on a pod and on a job, in a real cluster."""

import json
import os
import pty
import signal

from tests.bed.host import wait_for
from tests.bed.pods import SLEEP, Pod, pod_manifest, scenario
from tests.cluster.attaching import await_line, debug_containers, finish

CRASH = ("sh", "-c", "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB'; exit 1")


def start_job(namespace, command):
    """An indexed Job of three ranks."""
    pod = pod_manifest(command=command, labels={"app": "llama"})
    index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    pod["spec"]["containers"][0]["env"].append({"name": "RANK", "valueFrom": index})
    template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
    spec = {"completionMode": "Indexed", "completions": 3, "parallelism": 3, "template": template}
    namespace.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "llama"}, "spec": spec})
    found = wait_for(lambda: len(items := namespace.get("pods")["items"]) == 3 and items, "the job's pods")
    pods = [Pod(namespace, name) for name in sorted(each["metadata"]["name"] for each in found)]
    for each in pods:
        each.wait_until_started()
        each.wait_for_log("ready")
    return pods


def answer_on_a_terminal(namespace, answer, *arguments):
    """The exit code, and what the terminal showed."""
    ours, theirs = pty.openpty()
    with namespace.start_plugin("explain", *arguments, stdin=theirs, stderr=theirs) as client:
        shown = b""
        while b"[y/N]" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, answer)
        client.communicate()
    os.close(ours)
    os.close(theirs)
    return client.returncode, shown.decode()


def test_a_rank_stuck_in_its_loader_is_named_with_its_node_after_one_confirmation(namespace, tmp_path):
    pods = start_job(namespace, scenario("data-parallel", "--late-rank", 1))
    node = pods[1].get()["spec"]["nodeName"]

    unasked = namespace.plugin("explain", "-l", "app=llama")
    assert (unasked.returncode, unasked.stdout) == (1, "")
    assert "--yes" in unasked.stderr
    code, shown = answer_on_a_terminal(namespace, b"n\n", "job/llama", "--all-pods")
    assert code == 1
    assert all(pod.name in shown for pod in pods)
    assert "passed for 3 of 3 pods" in namespace.plugin("explain", "-l", "app=llama", "--dry-run").stderr
    shown = json.loads(namespace.plugin("top", "job/llama", "-o", "json", check=True).stdout)
    assert [each["name"] for each in shown["pods"]] == [pod.name for pod in pods]
    assert "Did you mean job/llama?" in namespace.plugin("explain", "llama").stderr
    assert not any(map(debug_containers, pods))

    flags = ("--yes", "--duration", "3s", "-o", "json", "--record", tmp_path / "job", "--fail-on", "warning")
    run = namespace.plugin("explain", "-l", "app=llama", *flags)
    assert run.returncode == 3, run.stderr
    assert "\nTracing 3 of 3 pods for 3 s" in run.stderr
    job = json.loads(run.stdout)
    (finding,) = (each for each in job["findings"] if each["severity"] != "info")
    assert finding["id"] == "collective-wait"
    assert finding["title"] == f"2 ranks wait for rank 1 (pod {pods[1].name}, node {node})"
    assert "(load_batch)" in finding["evidence"][0]
    assert [(group["behaviour"], group["ranks"]) for group in job["groups"]] == [("stopped", [1]), ("blocked", [0, 2])]
    assert [(each["pod"], each["rank"]) for each in job["processes"]] == [(p.name, at) for at, p in enumerate(pods)]
    assert (job["schema"], job["verdict"], job["job"]["wanted"]) == ("gpu-debug/v1", "problem", 3)
    starts = [each["started_unix_ns"] / 1e9 for each in job["pods"]]
    assert min(start + each["duration_s"] for start, each in zip(starts, job["pods"], strict=True)) - max(starts) > 2

    again = namespace.cluster.plugin("explain", tmp_path / "job", "-o", "json")
    assert json.loads(again.stdout)["findings"] == job["findings"]

    one = json.loads(namespace.plugin("explain", "job/llama", "--duration", "1s", "-o", "json", check=True).stdout)
    assert one["target"]["workload"] == {"name": "job/llama", "pods": 3}
    assert one["next_step"].endswith(f"kubectl gpu-debug explain job/llama -n {namespace.name} --all-pods")


def test_pods_that_crashed_wait_or_refuse_cost_only_themselves_and_still_get_an_answer(namespace, tmp_path):
    labels = {"app": "mixed"}
    crashed = namespace.start_pod("crashed", CRASH, labels=labels, wait=False)
    namespace.start_pod("pending", labels=labels, spec={"nodeSelector": {"no": "such-node"}}, wait=False)
    small = namespace.start_pod("small", SLEEP, labels=labels, limits={"memory": "64Mi"}, wait=False)
    launcher = namespace.start_pod("launcher", SLEEP, labels=labels, gpus=0, wait=False)
    namespace.start_pod("trainer", labels=labels).wait_for_log("ready")
    small.wait_until_started()
    crashed.wait_until(lambda pod: pod["status"]["phase"] == "Failed", "the crash")

    with namespace.start_plugin("explain", "-l", "app=mixed", "--yes", "--duration", "10m", "-o", "json") as client:
        await_line(client, "Tracing 1 of 4 pods")
        job, said = finish(client, stop_with=signal.SIGINT)
    titles = [finding["title"] for finding in job["findings"]]
    node = small.get()["spec"]["nodeName"]
    assert titles[0] == f"Pod crashed (node {node}) has crashed"
    assert "Pod pending (no node) has not started" in titles
    assert f"Pod small (node {node}) could not be traced" in titles
    assert [pod["end"]["reason"] for pod in job["pods"]] == ["not-traced"] * 3 + ["stopped"]
    assert "Raise the limit" in said
    assert job["job"]["left_out"] == ["launcher"]
    assert debug_containers(launcher) == debug_containers(small) == []

    answered = namespace.plugin("explain", "crashed", "--record", tmp_path / "crash")
    assert answered.returncode == 0, answered.stderr
    assert "CUDA out of memory" in answered.stdout
    assert "The pod was not changed" in answered.stderr
    assert namespace.cluster.plugin("explain", tmp_path / "crash").stdout == answered.stdout
    without_an_image = namespace.plugin("explain", "crashed", env={"GPU_DEBUG_IMAGE": None}, check=True)
    assert "CUDA out of memory" in without_an_image.stdout
    assert "image" not in without_an_image.stdout + without_an_image.stderr

    unanswered = namespace.plugin("explain", "small", "-o", "json")
    assert (unanswered.returncode, json.loads(unanswered.stdout)["verdict"]) == (1, "inconclusive")
    assert "Raise the limit" in unanswered.stderr

    absent = namespace.plugin("explain", "nobody")
    assert (absent.returncode, absent.stdout) == (1, "")

    with namespace.start_plugin("explain", "trainer", "-o", "json") as client:
        await_line(client, f"Tracing {namespace.name}/trainer")
        summary, _ = finish(client, stop_with=signal.SIGINT)
    assert (summary["end"]["reason"], summary["history"]["phase"]) == ("stopped", "Running")


def test_the_indexes_that_have_no_pod_are_named(namespace):
    labels = {"app": "ordered"}
    spec = pod_manifest(spec={"nodeSelector": {"no": "such-node"}, "restartPolicy": "Always"})["spec"]
    # A StatefulSet makes its next pod only when the last one runs.
    wanted = {
        "replicas": 3,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": spec},
    }
    namespace.apply({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "ordered"}, "spec": wanted})
    wait_for(lambda: namespace.get("pods")["items"], "the first pod")

    run = namespace.plugin("explain", "-l", "app=ordered")

    assert run.returncode == 0, run.stderr
    assert "statefulset/ordered wants 3 pods, and has none for index 1-2" in run.stdout
    assert "No pod was changed" in run.stderr
