import json
import shutil

import pytest

from tests.bed.host import run
from tests.bed.images import DEBUG_IMAGE
from tests.gpusim.node import install_driver
from tests.gpusim.workload import Program, scenario_command
from tests.install.krew import installed_archive


@pytest.fixture(scope="module")
def krew(cluster, tmp_path_factory):
    return installed_archive(tmp_path_factory)


def launches(done):
    return sum(call["count"] for call in json.loads(done.stdout)["calls"] if call["api"] == "cuLaunchKernel")


def test_kubectl_runs_attach_from_the_archive_with_no_python_on_path(krew, cluster, namespace, tmp_path):
    (tmp_path / "kubectl").symlink_to(shutil.which("kubectl", path=cluster.env["PATH"]))
    path = f"{krew.plugin.parent}:{tmp_path}"
    env = {"PATH": path, "HOME": str(tmp_path), "KUBECONFIG": str(cluster.kubeconfig)}
    pod = namespace.start_pod()

    attach = ["attach", pod.name, "-n", namespace.name, "--image", DEBUG_IMAGE, "--duration", "2s", "-o", "json"]
    done = run("kubectl", "gpu-debug", *attach, env=env, cwd=tmp_path)

    assert not shutil.which("python3", path=path)
    assert launches(done) > 0
    assert pod.status()["restartCount"] == 0


def test_the_archive_traces_a_local_process_with_the_systems_bcc(krew, tmp_path):
    with Program(scenario_command("training"), install_driver(tmp_path / "driver")) as workload:
        done = krew.run("attach", "--pid", workload.pid, "--duration", "6s", "-o", "json")

    assert launches(done) > 0
    assert json.loads(done.stdout)["gpus"][0]["memory_used_bytes"] is not None
