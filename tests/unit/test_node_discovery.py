import os
import subprocess
import sys

import pytest

from kubectl_gpudebug.agent.discovery import ProcessGroups
from kubectl_gpudebug.agent.node.backoff import Backoff
from kubectl_gpudebug.agent.node.container_gpus import ContainerGpus, assigned_claim
from kubectl_gpudebug.agent.node.containers import LogLinks, Names, container_id
from kubectl_gpudebug.agent.node.record_sink import SafeSink
from kubectl_gpudebug.agent.nvml.library import open_node_library
from kubectl_gpudebug.agent.nvml.messages import Claim, DeviceNode
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.gpu import Gpu, GpuProcess, GpuSample, Xid
from kubectl_gpudebug.records.trace import BlindSpot

ID, OTHER_ID = "0123456789abcdef" * 4, "f" * 64
UID = "84bb9be3-2914-48a2-861c-52395d9eb590"
SLICE = f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{UID.replace('-', '_')}.slice"
UUID = "GPU-5fd4f087-86f3-7a43-b711-4771313afc50"


@pytest.mark.parametrize(
    "cgroups",
    [
        f"0::/kubepods/burstable/pod{UID}/{ID}",
        f"12:pids:/kubepods/pod{UID}/{ID}\n11:cpu,cpuacct:/kubepods/pod{UID}/{ID}\n0::/",
        f"0::/{SLICE}/cri-containerd-{ID}.scope",
        f"0::/{SLICE}/crio-{ID}.scope/container",
        f"0::/kubepods/besteffort/pod{UID}/crio-{ID}",
        f"0::/{SLICE}/docker-{ID}.scope",
        f"4:memory:/system.slice/containerd.service/kubepods-pod{UID.replace('-', '_')}.slice:cri-containerd:{ID}",
        f"0::/../../../burstable/pod{UID}/{ID}",  # seen from another cgroup namespace
        f"0::/kubepods/pod{UID.replace('-', '')}/{ID}",  # a static pod
        f"4:memory:/docker/{OTHER_ID}/kubepods/pod{UID}/{ID}",  # the node is itself a container
        f"0::/kubepods/pod{UID}/{ID}/kubepods/pod{UID}/{OTHER_ID}",  # the container runs containers
    ],
)
def test_a_container_is_found_under_each_runtime_and_cgroup_driver(cgroups):
    assert container_id(cgroups.encode() + b"\n") == ID


@pytest.mark.parametrize(
    "cgroups", ["", "0::/init.scope", f"0::/{SLICE}/crio-conmon-{ID}.scope", f"0::/system.slice/docker-{ID}.scope"]
)
def test_the_nodes_own_processes_are_in_no_container(cgroups):
    assert container_id(cgroups.encode()) is None


def test_names_follow_the_kubelets_links_and_other_files_are_passed_over(tmp_path):
    (tmp_path / "notes.txt").touch()
    (tmp_path / f"odd-{OTHER_ID}.log").symlink_to("/var/log/pods/Not_a\nname/x/0.log")
    links = LogLinks(tmp_path)
    links.refresh()
    assert links.names_of(ID, [1]) is None

    link = tmp_path / f"llm-0.v2_ml-prod_the-server-{ID}.log"
    link.symlink_to(f"/var/log/pods/ml-prod_llm-0.v2_{UID}/the-server/3.log")
    links.refresh()
    assert links.names_of(ID, [1]) == Names("ml-prod", "llm-0.v2", UID, "the-server")
    assert links.names_of(OTHER_ID, [1]) is None

    link.unlink()
    links.refresh()
    assert links.names_of(ID, [1]) is None


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_process_is_asked_about_once_and_forgotten_when_it_ends():
    asked = []
    groups = ProcessGroups(lambda pid, _: asked.append(pid) or "group")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert [groups.scan()[child.pid] for _ in range(3)] == ["group"] * 3
    assert asked.count(child.pid) == 1
    assert child.pid not in groups.scan()


def container_process(folder, *, variable="", privileged=False, mounted="/usr/local/nvidia"):
    (folder / "ns").mkdir()
    (folder / "ns/mnt").touch()
    (folder / "environ").write_bytes(f"PATH=/bin\0NVIDIA_VISIBLE_DEVICES={variable}\0".encode())
    (folder / "status").write_text(f"CapBnd:\t{'000001ffffffffff' if privileged else '00000000a80425fb'}\n")
    (folder / "mountinfo").write_text(f"30 20 8:1 /driver {mounted} ro - ext4 /dev/sda1 rw\n")
    return folder


TOOLKITS = "/usr/lib64/libnvidia-ml.so.580.65.06"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(
    ("container", "claim"),
    [
        ({"variable": "void", "mounted": TOOLKITS}, Claim((), (3,))),
        ({"variable": "all"}, Claim((), (3,))),  # GKE, with the variable of a CUDA base image
        ({"variable": "all", "mounted": TOOLKITS}, None),  # the device plugin's own pod
        ({"privileged": True}, None),
        ({"privileged": True, "variable": UUID}, Claim((), (), (UUID,))),
    ],
)
def test_seeing_a_gpu_is_not_holding_it(tmp_path, container, claim):
    devices = (DeviceNode("nvidia3", 195, 3), DeviceNode("nvidiactl", 195, 255))
    assert assigned_claim(container_process(tmp_path, **container), devices) == claim


def sample(uuid, *pids, memory=1):
    return GpuSample(uuid, 0, memory_used_bytes=memory, processes=tuple(map(GpuProcess, pids)))


def test_a_container_gets_its_own_gpu_and_its_own_slice_alone():
    records = []
    share = ContainerGpus(Claim((), given_minors=(1, 2)), records.append)
    share.pids = frozenset({7})
    own, slice_in_use = Gpu("GPU-own", minor=1), Gpu("MIG-used", minor=2, mig=True)
    share.offer(Gpu("GPU-other", minor=0), sample("GPU-other"))
    share.offer(Gpu("GPU-other", minor=0), Xid("GPU-other", 0, 79))
    share.offer(Gpu("MIG-other", minor=2, mig=True), sample("MIG-other", 8))
    share.offer(own, sample("GPU-own"))
    share.offer(slice_in_use, sample("MIG-used", 7))
    share.offer(slice_in_use, sample("MIG-used"))
    assert records == [own, sample("GPU-own"), slice_in_use, sample("MIG-used", 7), sample("MIG-used")]


def test_a_lost_gpu_is_told_only_to_the_containers_that_have_it():
    heard = {0: [], 1: []}
    shares = [ContainerGpus(Claim((), given_minors=(minor,)), heard[minor].append) for minor in heard]
    for share in shares:
        share.offer(Gpu("GPU-0", minor=0), sample("GPU-0"))
        share.offer(Gpu("GPU-1", minor=1), sample("GPU-1", memory=None))
        share.note({"nvml-lost": "lost"})
        share.note({})
    spots = {minor: [each for each in records if isinstance(each, BlindSpot)] for minor, records in heard.items()}
    assert spots == {0: [], 1: [BlindSpot("nvml-lost", "lost"), BlindSpot("nvml-lost", "")]}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("directory", ["home/kubernetes/bin/nvidia/lib64", "run/nvidia/driver/usr/lib64", "usr/lib64"])
def test_the_nodes_nvml_is_found_and_refused_if_anyone_could_have_put_it_there(tmp_path, directory):
    with pytest.raises(GpuDebugError, match="the node has no libnvidia-ml"):
        open_node_library(tmp_path)
    (tmp_path / directory).mkdir(parents=True)
    (tmp_path / directory / "libnvidia-ml.so.1").touch()
    os.chmod(tmp_path / directory, 0o777)
    with pytest.raises(GpuDebugError, match=f"/{directory}/libnvidia-ml.so.1 lies in a directory that others"):
        open_node_library(tmp_path)


def test_rests_double_up_to_five_minutes_and_start_over_after_a_long_run():
    backoff, now_s, rests = Backoff(), 1000.0, []
    for _ in range(11):
        assert backoff.begin(now_s)
        rests.append(backoff.fail(now_s))
        assert not backoff.begin(now_s + rests[-1] - 0.1)
        now_s += rests[-1]
    assert rests == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert backoff.begin(now_s)
    assert backoff.fail(now_s + 3600) == 1


def test_a_sink_that_fails_is_closed_once_and_fed_no_more():
    class Failing(list):
        def add(self, record):
            self.append(record)
            raise ValueError

        def close(self):
            self.append("closed")

    safe = SafeSink(sink := Failing())
    safe.emit("first")
    safe.emit("second")
    safe.close()
    assert sink == ["first", "closed"]
