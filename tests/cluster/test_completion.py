"""Completion, as a shell asks real kubectl for it."""

from tests.bed.host import wait_for
from tests.bed.pods import SLEEP, container, pod_manifest


def test_kubectl_completes_the_clusters_names(cluster, namespace, tmp_path):
    def completes(line, *expected):
        def offered():
            printed = cluster.kubectl("__complete", "gpu-debug", *line.split(" "), cwd=tmp_path).stdout
            return printed.splitlines()[:-1]

        assert wait_for(offered, f"an answer to {line!r}") == list(expected)  # a late answer is dropped

    def job(name, gpus):
        template = {"spec": pod_manifest(command=SLEEP, gpus=gpus)["spec"]}
        spec = {"suspend": True, "template": template}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}

    unplaced = {"schedulerName": "none"}
    namespace.apply(
        pod_manifest("trainer-0", sidecars=[container("logs", SLEEP, gpus=0)], spec=unplaced),
        pod_manifest("web", gpus=0, spec=unplaced),
        job("llama", 1),
        job("backup", 0),
    )
    (tmp_path / "slow.gpudebug").touch()
    here = namespace.name

    completes(f"attach -n {here} ", "trainer-0")
    completes(f"--namespace={here} --kubeconfig {cluster.kubeconfig} compare trainer-0 ", "trainer-0", "slow.gpudebug")
    completes(f"explain -n{here} jo", "job/")
    completes(f"explain --context test-bed -n {here} job/", "job/llama")
    completes(f"attach trainer-0 -n {here} -c ", "main", "logs")
    completes(f"top --namespace={here[:-1]}", here)
    completes("monitor status --context ", "test-bed")
