"""Finding, trusting and confining NVML, with real mounts and a stand-in library; and reading the simulated GPU."""

import os
import select
import shlex
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import astuple

from kubectl_gpudebug.agent.nvml.library import open_library
from kubectl_gpudebug.agent.nvml.process import TimeLimits
from kubectl_gpudebug.agent.nvml.watcher import GpuWatcher
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid
from kubectl_gpudebug.records.trace import BlindSpot
from tests.bed.host import wait_for
from tests.gpusim import node
from tests.gpusim.build import DRIVER_VERSION, build
from tests.unit import traces

SONAME = "libnvidia-ml.so.1"
DRIVER = "/usr/local/nvidia/lib64"
# Enters the image and gives up CAP_SYS_ADMIN, as an unprivileged container's process has done.
CONTAINED = "import ctypes, os, sys; ctypes.CDLL(None).prctl(24, 21, 0, 0, 0); os.chroot(sys.argv[1]); print(); input()"


class Container:
    """A mount namespace with an image, one GPU of the stand-in's three, and a node that has a driver."""

    def __init__(self, folder):
        self.image, self.driver = folder / "image", folder / "driver"
        self.library = self.driver / "libnvidia-ml.so.595.45"
        self.process = None
        self._mounts = [f"mount --bind {self.image} {self.image}"]
        (self.image / "dev").mkdir(parents=True)
        for name, device in {"nvidiactl": (195, 255), "nvidia5": (195, 5), "nvidia6": (1, 5)}.items():
            os.mknod(self.image / "dev" / name, stat.S_IFCHR | 0o600, os.makedev(*device))
        self.driver.mkdir()
        (self.driver / SONAME).symlink_to(self.library.name)
        self.library.write_text("not a library")

    def compile(self, **behaviour):
        flags = [f"-D{name}={code}" for name, code in behaviour.items()]
        source = Path(__file__).with_name("stand_in_nvml.c")
        subprocess.run(["gcc", "-shared", "-fPIC", "-pthread", *flags, "-o", self.library, source], check=True)
        self.library.chmod(0o755)
        return self

    def inside(self, path):
        (place := self.image / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        return place

    def mount(self, source, path, mode="ro"):
        place = self.inside(path)
        place.mkdir(exist_ok=True) if source.is_dir() else place.touch()
        self._mounts.append(shlex.join(["mount", "--bind", "-o", mode, str(source), str(place)]))
        return self

    def start(self):
        script = " && ".join([*self._mounts, shlex.join(["exec", sys.executable, "-uc", CONTAINED, str(self.image)])])
        self.process = subprocess.Popen(["unshare", "-m", "sh", "-c", script], stdin=-1, stdout=-1)
        assert self.process.stdout.readline()
        return self.process.pid

    def find(self, *volume_paths, trust=False):
        """The inode that would be loaded, or why none would."""
        pid = self.process.pid if self.process else self.start()
        try:
            library = open_library(Path(f"/proc/{pid}"), volume_paths, trust)
        except GpuDebugError as error:
            return error.cause
        with open(library.descriptor) as file:
            return os.fstat(file.fileno()).st_ino


@pytest.fixture
def container(tmp_path):
    container = Container(tmp_path)
    yield container
    if container.process:
        container.process.kill()
        container.process.communicate()


class Watch:
    def __init__(self, pid, limits=None, **request):
        self.records = []
        self.watcher = GpuWatcher(TraceRequest(**request), self.records.append, limits)
        self.watcher.watch([pid])

    def all(self, kind):
        return [record for record in self.records if isinstance(record, kind)]

    def first(self, kind, condition=lambda record: True):
        try:
            return wait_for(lambda: [record for record in self.all(kind) if condition(record)], kind.__name__)[0]
        except Exception as error:
            error.add_note(f"records: {self.records[:20]}")
            raise

    def blind_spot(self, key):
        return self.first(BlindSpot, lambda spot: spot.key == key).text


@pytest.fixture
def watch():
    started = []
    yield lambda *arguments, **options: started.append(Watch(*arguments, **options)) or started[-1]
    for each in started:
        each.watcher.close()


def nvml_children(parent=None):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"\nPPid:\t{parent or os.getpid()}\n" in (status := (process / "status").read_text()) and (
                "Uid:\t0\t" not in status
            ):
                found.append(process)
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found


def test_a_device_plugins_directory_is_trusted(container, tmp_path):
    (tmp_path / "data").mkdir()
    container.mount(container.driver, DRIVER).mount(tmp_path / "data", "/run/data", "rw")
    container.inside("/var/run").symlink_to("/run")
    assert container.find("/var/run/data") == container.library.stat().st_ino


def test_a_runtimes_single_file_is_trusted_wherever_it_is_and_before_the_images_copy(container):
    shutil.copy(container.library, container.inside(f"{DRIVER}/{SONAME}"))
    container.mount(container.library, "/some odd/place/libnvidia-ml.so.595.45")
    assert container.find() == container.library.stat().st_ino


def test_the_images_library_is_loaded_only_when_the_user_trusts_it(container):
    copy = Path(shutil.copy(container.library, container.inside(f"{DRIVER}/{SONAME}")))
    assert "comes from the container's image" in container.find()
    assert container.find(trust=True) == copy.stat().st_ino


def test_a_read_only_mount_of_part_of_the_image_is_still_the_image(container):
    container.mount(shutil.copytree(container.driver, container.inside("/opt/own")), DRIVER)
    assert "comes from the container's image" in container.find()


def test_a_writable_mount_is_not_trusted(container):
    assert "writable mount" in container.mount(container.driver, DRIVER, "rw").find()


def test_a_file_of_another_user_is_not_trusted(container):
    os.chown(container.library, 1000, 1000)
    assert "belongs to user 1000" in container.mount(container.driver, DRIVER).find()


def test_a_volume_is_not_trusted(container):
    assert "pod's own volumes" in container.mount(container.driver, DRIVER).find(DRIVER)


def test_a_mount_nested_in_a_volume_is_not_trusted(container, tmp_path):
    (tmp_path / "volume/nvidia/lib64").mkdir(parents=True)
    container.mount(tmp_path / "volume", "/usr/local").mount(container.driver, DRIVER)
    assert "pod's own volumes" in container.find("/usr/local")


def test_a_link_from_the_image_into_a_volume_is_not_trusted(container):
    container.inside(f"/usr/lib64/{SONAME}").symlink_to(f"../../../../data/{SONAME}")
    assert "pod's own volumes" in container.mount(container.driver, "/data").find("/data")


def test_a_volume_whose_path_is_a_link_is_not_trusted(container):
    container.inside("/data").symlink_to(DRIVER)
    assert "pod's own volumes" in container.mount(container.driver, DRIVER).find("/data")


def test_a_volume_moved_to_the_drivers_place_is_not_trusted(container):
    container.mount(container.driver, "/mnt/lib64").start()
    container.inside("/mnt").rename(container.inside("/usr/local/nvidia"))
    assert "no longer where its spec put them" in container.find("/mnt/lib64")


def test_an_absolute_link_does_not_lead_out_of_the_container(container):
    container.inside(f"{DRIVER}/{SONAME}").symlink_to(container.library)
    assert f"has no {SONAME}" in container.find(trust=True)


def test_a_pipe_or_a_loop_of_links_is_passed_over(container):
    os.mkfifo(container.inside(f"{DRIVER}/{SONAME}"))
    container.inside(f"/usr/lib64/{SONAME}").symlink_to(SONAME)
    assert f"has no {SONAME}" in container.find(trust=True)


def test_a_local_process_has_nvml_beside_its_libcuda_if_only_root_can_change_it(container):
    libcuda = shutil.copy(container.compile().library, container.driver / "libcuda.so.1")
    program = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(); input()"
    container.process = subprocess.Popen(
        ["unshare", "-m", sys.executable, "-uc", program, libcuda], stdin=-1, stdout=-1
    )
    container.process.stdout.readline()
    assert container.find() == container.library.stat().st_ino
    os.chown(container.driver, 1000, 1000)
    assert container.find() != container.library.stat().st_ino


def test_only_the_containers_gpu_is_reported_and_unsupported_fields_are_none(container, watch):
    watching = watch(container.compile().mount(container.driver, DRIVER).start())
    sample = watching.first(GpuSample)
    assert sample == GpuSample("GPU-minor-5", sample.at_ns, utilization_pct=42)
    assert "Xid errors cannot be watched" in watching.blind_spot("nvml-xid")
    assert [gpu.uuid for gpu in watching.all(Gpu)] == ["GPU-minor-5"]


def test_the_library_can_do_what_nvml_needs_and_no_more(container, watch):
    watching = watch(container.compile().mount(container.driver, DRIVER).start())
    assert watching.first(Gpu).name == "can thread proc sys"
    program = "import ctypes as c, sys; n = bytes(96); c.CDLL(sys.argv[1]).nvmlDeviceGetName(0, n, 96); print(n)"
    unconfined = subprocess.check_output([sys.executable, "-c", program, container.library], text=True)
    assert "can thread proc sys read write socket signal setuid outlive exec fork" in unconfined


def test_the_child_holds_no_privilege_descriptor_or_device_of_ours(container, watch, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    with (tmp_path / "ours").open("w") as ours:
        os.set_inheritable(ours.fileno(), True)
        watch(container.compile().mount(container.driver, DRIVER).start()).first(Gpu)
    [child] = nvml_children()
    status = dict(line.split(":", 1) for line in (child / "status").read_text().splitlines())
    assert "0" not in (status["Uid"] + status["Gid"] + status["Groups"]).split()
    assert {int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {0}
    assert int(status["NoNewPrivs"]) == 1
    assert not (child / "ns/net").samefile("/proc/self/ns/net")
    assert b"SECRET" not in (child / "environ").read_bytes()
    assert not any(descriptor.samefile(tmp_path / "ours") for descriptor in (child / "fd").iterdir())
    assert sorted(os.listdir(child / "root/dev")) == ["null", "nvidia5", "nvidiactl", "urandom"]


FAULTS = {
    "hangs as it starts": ({"ON_INIT": "pause()"}, TimeLimits(start_s=1), "gave no answer for 1 s"),
    "hangs later": ({"ON_THIRD_SAMPLE": "pause()"}, TimeLimits(round_s=2), "gave no answer for 2 s"),
    "crashes": ({"ON_THIRD_SAMPLE": "raise(SIGSEGV)"}, None, "died (Segmentation fault)"),
    "mismatches the driver": ({"ON_INIT": "return 18"}, None, "restart the pod or the node"),
    "forges a record": (
        {"ON_INIT": r'write_everywhere("{\"type\":\"trace_end\",\"reason\":\"stopped\"}")'},
        None,
        "not a GPU report",
    ),
    "floods": ({"ON_INIT": r'for (;;) write_everywhere("{\"type\":\"round\"}")'}, None, "a flood"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_library_is_ended_and_explained(container, watch, fault):
    behaviour, limits, explanation = FAULTS[fault]
    watching = watch(container.compile(**behaviour).mount(container.driver, DRIVER).start(), limits)
    assert explanation in watching.blind_spot("nvml")
    wait_for(lambda: not nvml_children(), "the child to end")


def test_readings_from_before_a_hang_stand_for_their_own_time_alone(container, watch):
    watching = watch(container.compile(ON_THIRD_SAMPLE="pause()").mount(container.driver, DRIVER).start())
    wait_for(lambda: len(watching.all(GpuSample)) == 2, "the readings before the hang")
    summary = summarize([traces.start(), *watching.records, *map(traces.interval, range(10))])
    assert (summary.gpus[0].utilization_pct, summary.gpus[0].coverage_pct) == (42, 10)
    assert any("no readings" in text and "after 0.5 s" in text for text in summary.blind_spots)


def test_a_file_that_is_no_library_is_explained(container, watch):
    assert "could not be used" in watch(container.mount(container.driver, DRIVER).start()).blind_spot("nvml")


def test_a_lost_gpu_is_a_blind_spot_and_not_zero_utilisation(container, watch):
    container.compile(ON_THIRD_SAMPLE="return samples = 2, 15").mount(container.driver, DRIVER)
    watching = watch(container.start())
    assert "fallen off the bus" in watching.blind_spot("nvml-lost")
    assert watching.all(GpuSample)[-1].utilization_pct is None


def test_no_gpu_is_guessed_when_nothing_says_which_is_the_targets(container, watch):
    (container.image / "dev/nvidia5").unlink()
    watching = watch(container.compile().mount(container.driver, DRIVER).start())
    assert "known to be the target's" in watching.blind_spot("nvml-gpus")
    assert not watching.all(Gpu)


def test_nvml_that_appears_later_withdraws_the_blind_spot(container, watch):
    watching = watch(container.compile().start(), trust_nvml=True)
    assert f"has no {SONAME}" in watching.blind_spot("nvml")
    shutil.copy(container.library, container.inside(f"{DRIVER}/{SONAME}"))
    watching.watcher.watch([container.process.pid])
    watching.first(Gpu)
    assert BlindSpot("nvml", "") in watching.records


def test_closing_ends_a_child_that_is_still_starting_and_says_why_there_are_no_figures(container, watch):
    watching = watch(container.compile(ON_INIT="pause()").mount(container.driver, DRIVER).start())
    wait_for(nvml_children, "the child")
    watching.watcher.close()
    assert not nvml_children()
    assert "still starting" in watching.blind_spot("nvml")


def test_a_hung_child_dies_with_the_agent(container):
    pid = container.compile(ON_INIT="pause()").mount(container.driver, DRIVER).start()
    program = (
        "from kubectl_gpudebug.agent.nvml.watcher import GpuWatcher, TraceRequest\n"
        f"GpuWatcher(TraceRequest(), print).watch([{pid}]); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as agent:
        [child] = wait_for(lambda: nvml_children(agent.pid), "the child")
        wait_for(lambda: container.library.name in (child / "maps").read_text(), "the library to be loaded")
        with open(os.pidfd_open(int(child.name))) as exited:
            agent.kill()
            assert select.select([exited], [], [], 60)[0]


@pytest.fixture
def training(tmp_path):
    """The PID of a local job on the first of two simulated GPUs, and their node's state."""
    state = node.install_driver(tmp_path / "node", gpus=2)
    command = [sys.executable, build() / "scenarios/run.py", "training"]
    with subprocess.Popen(command, env=os.environ | node.environment(state), stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"ready\n"
        yield job.pid, state
        job.kill()


def test_a_local_jobs_gpu_is_found_by_nvmls_process_list_and_every_field_is_read(training, watch):
    pid, state = training
    watching = watch(pid)
    sample = watching.first(GpuSample, lambda sample: sample.utilization_pct and sample.processes[0].utilization_pct)
    [gpu] = watching.all(Gpu)
    assert (gpu.uuid, gpu.driver_version, gpu.memory_total_bytes) == (
        node.gpu_uuids(state)[0],
        DRIVER_VERSION,
        80 << 30,
    )
    assert None not in (*astuple(gpu), *astuple(sample))
    [process] = sample.processes
    assert process.pid == pid
    assert 42 << 30 <= process.memory_used_bytes <= sample.memory_used_bytes < 44 << 30
    assert 0 < sample.power_w <= gpu.power_limit_w < 1000
    assert not watching.all(BlindSpot)


def test_throttling_and_xids_are_reported_for_the_jobs_gpu_alone(training, watch):
    pid, state = training
    watching = watch(pid)
    watching.first(GpuSample)
    node.inject_xid(state, 48, gpu=1)
    node.inject_xid(state, 79)
    node.set_throttle(state, "power-cap", "hardware-thermal")
    watching.first(GpuSample, lambda sample: {"power-cap", "hardware-thermal"} <= set(sample.throttle_reasons))
    watching.first(Xid)
    assert [(xid.uuid, xid.code) for xid in watching.all(Xid)] == [(node.gpu_uuids(state)[0], 79)]


def test_mig_has_no_utilisation_and_says_so(training, watch):
    pid, state = training
    node.set_mig(state)
    watching = watch(pid)
    assert watching.first(GpuSample).utilization_pct is None
    assert "MIG is on" in watching.blind_spot("nvml-mig")
