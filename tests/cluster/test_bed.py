"""The test bed is as isolated, and as like a real GPU node, as the other tests take it to be."""

import hashlib
import json
import os
from pathlib import Path

import pytest

from tests.bed import cgroups, lifecycle, tools
from tests.bed.cluster import Cluster
from tests.bed.gpus import DRIVER_MOUNT, REAL_DRIVERS
from tests.bed.host import BedError, wait_for
from tests.bed.images import DEBUG_IMAGE
from tests.bed.pods import SLEEP, container

CUDA_ERROR_NO_DEVICE = 100
INITIALISE_CUDA = ("python3", "-c", "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))")


def gpu_devices(pod, name="main"):
    listing = pod.exec("find", "/dev", "-name", "nvidia*", "-exec", "stat", "-c", "%n %Hr", "{}", "+", container=name)
    return dict(line.split() for line in listing.stdout.splitlines())


def test_the_node_has_its_own_namespaces_and_no_route_out(cluster):
    links = [f"/proc/self/ns/{kind}" for kind in ("mnt", "net", "pid", "ipc", "uts", "cgroup")]
    assert set(cluster.on_node("readlink", *links).stdout.split()).isdisjoint(map(os.readlink, links))
    assert [route["dst"] for route in json.loads(cluster.on_node("ip", "-json", "route").stdout)] == ["10.88.0.0/24"]
    assert cluster.on_node("find", "/dev", "-type", "b").stdout == ""


def test_only_a_container_that_asks_gets_gpus_and_a_read_only_driver(namespace):
    pod = namespace.start_pod(command=SLEEP, gpus=2, sidecars=[container("plain", SLEEP, gpus=0)])

    devices = gpu_devices(pod)
    assert "/dev/nvidiactl" in devices
    assert list(devices.values()) == ["195"] * 3
    assert "ro" in pod.exec("findmnt", "-no", "VFS-OPTIONS", DRIVER_MOUNT).stdout.split(",")
    assert pod.exec(*INITIALISE_CUDA).stdout == "0\n"
    assert gpu_devices(pod, "plain") == {}
    assert "libcuda.so.1" in pod.exec(*INITIALISE_CUDA, container="plain", check=False).stderr


def test_time_sliced_pods_share_one_gpu(namespace):
    first, second = (namespace.start_pod(name, SLEEP, shared_gpu=True) for name in ("first", "second"))
    assert gpu_devices(first) == gpu_devices(second) != {}


@pytest.mark.parametrize("version", REAL_DRIVERS)
def test_a_pod_can_have_nvidias_own_driver(namespace, version):
    pod = namespace.start_pod(command=SLEEP, driver=version)
    assert pod.exec(*INITIALISE_CUDA).stdout == f"{CUDA_ERROR_NO_DEVICE}\n"


def test_the_trainer_runs_on_the_injected_driver(namespace):
    pod = namespace.start_pod()
    maps = Path(f"/proc/{pod.pids()[0]}/maps")
    wait_for(lambda: f"{DRIVER_MOUNT}/libcuda.so" in maps.read_text(), "the trainer to load the driver", timeout_s=60)


def test_a_memory_limit_is_enforced(namespace):
    pod = namespace.start_pod(command=["python3", "-c", "b'x' * 2**28"], gpus=0, limits={"memory": "64Mi"}, wait=False)
    pod.wait_until(lambda now: now["status"]["phase"] in ("Succeeded", "Failed"), "the workload to end")
    assert pod.status()["state"]["terminated"]["exitCode"] == 137


def test_the_debug_container_has_the_agents_libraries_and_ends_by_itself(namespace):
    pod = namespace.start_pod(command=SLEEP, gpus=0)
    script = "python3 -I -c 'import bcc, msgspec, pynvml, kubectl_gpudebug.records' && exec gpu-debug wait --idle 0.5"
    options = ["--image", DEBUG_IMAGE, "--container", "debug", "--target", "main", "--profile", "sysadmin"]

    namespace.kubectl("debug", pod.name, *options, "--", "sh", "-c", script)

    ended = wait_for(lambda: pod.status("debug").get("state", {}).get("terminated"), "the debug container to end")
    assert ended["exitCode"] == 0, pod.logs("debug")


def test_removing_a_cluster_spares_a_folder_that_is_not_one(tmp_path):
    notes = tmp_path / "work/notes"
    notes.parent.mkdir()
    notes.touch()
    with pytest.raises(BedError, match="other than a cluster"):
        lifecycle.down(Cluster(notes.parent))
    assert notes.exists()


def test_a_downloaded_program_is_kept_only_if_it_matches_its_checksum(tmp_path):
    published, saved = tmp_path / "kubelet", tmp_path / "bin/kubelet"
    (tmp_path / "kubelet.sha256").write_text(hashlib.sha256(b"whole").hexdigest())

    published.write_bytes(b"who")
    with pytest.raises(BedError, match="checksum"):
        tools.download_program(published.as_uri(), saved)
    assert not saved.exists()

    published.write_bytes(b"whole")
    tools.download_program(published.as_uri(), saved)
    assert saved.read_bytes() == b"whole"
    assert os.access(saved, os.X_OK)


def test_on_cgroup_v2_the_cluster_goes_under_the_nearest_cgroup_that_delegates(tmp_path):
    delegated = {"": "cpu memory pids", "user": "cpu io memory pids", "user/me": "memory pids", "user/me/shell": ""}
    for path, controllers in delegated.items():
        (tmp_path / path).mkdir(exist_ok=True)
        (tmp_path / path / "cgroup.subtree_control").write_text(f"{controllers}\n")
    assert cgroups.delegating_ancestor(tmp_path, "user/me/shell") == tmp_path / "user"
