"""Starts a cluster, keeps its images and drivers in step with the sources, and removes it."""

import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bed import cgroups, drivers, images, tools
from tests.bed.gpus import RESOURCES
from tests.bed.host import ROOT, BedError, locked, say, wait_for
from tests.bed.pods import Namespace
from tests.bed.settings import NODE_NAME, write_settings
from tests.gpusim.build import build as build_gpusim

# The node mounts its own over these.
_HIDDEN_FOLDERS = ("/dev", "/run", "/var/lib", "/var/log")
_MARKER = "test-bed"


def prepare():
    """Install and build all that a cluster needs. Returns its images."""
    tools.install_packages()
    with ThreadPoolExecutor() as pool:
        kubernetes, gpusim = pool.submit(tools.kubernetes_programs), pool.submit(build_gpusim)
        built = [images.pause_image(), images.debug_image(), images.workload_image(gpusim.result())]
        kubernetes.result()
    return built


def is_up(cluster):
    return cluster.state.ready.exists() and _launcher_pid(cluster.state) is not None


def up(cluster, port=0):
    """Start the cluster, or refresh the one that runs. Port 0 is any free one."""
    if reason := tools.why_unprivileged():
        raise BedError(f"the cluster needs root on Linux: {reason}")
    with locked(cluster.state.lock):
        built = prepare()
        if is_up(cluster):
            _load(cluster, built)
            return
        _remove(cluster.state)
        try:
            _launch(cluster.state, port)
            _load(cluster, built)
            _wait(cluster, lambda: _takes_pods(cluster), "the node to be ready")
        except BaseException:
            _stop(cluster.state)  # the logs stay
            raise
        cluster.state.ready.touch()


def down(cluster):
    with locked(cluster.state.lock):
        _remove(cluster.state)


def start_trainer(cluster):
    """Have a pod named `trainer` train in the default namespace, on the current image and driver."""
    default = Namespace(cluster, "default")
    version = drivers.simulator_version()
    with locked(cluster.state.lock):
        found = default.kubectl("get", "pod", "trainer", "--ignore-not-found", "-o", "jsonpath={.metadata.labels}")
        if version not in found.stdout:
            default.kubectl("delete", "pod", "trainer", "--ignore-not-found", "--now")
            default.start_pod("trainer", labels={"test.gpu-debug/simulator": version}, spec={"restartPolicy": "Always"})


def _launch(state, port):
    if hidden := [top for top in _HIDDEN_FOLDERS for path in (ROOT, state.folder) if path.is_relative_to(top)]:
        raise BedError(f"the node cannot see {hidden[0]}: keep the repository and the cluster's folder elsewhere")
    programs = tools.kubernetes_programs()
    port = _free_port(port)
    say(f"Starting Kubernetes on 127.0.0.1:{port}, with its files in {state.folder}")
    for folder in (state.programs, state.data, state.logs, state.drivers):
        folder.mkdir(parents=True)
    (state.folder / _MARKER).touch()
    for name, program in programs.items():
        (state.programs / name).symlink_to(program)
    write_settings(state, port)
    if "SUDO_UID" in os.environ:
        os.chown(state.kubeconfig, int(os.environ["SUDO_UID"]), -1)
    name = f"gpu-debug-{hashlib.sha256(bytes(state.folder)).hexdigest()[:8]}"
    state.cgroups.write_text("".join(f"{group}\n" for group in cgroups.choose(name)))

    with (state.logs / "node.log").open("wb") as log:
        launcher = subprocess.Popen(
            [sys.executable, "-m", "tests.bed.node", "launch", state.folder, str(port)],
            cwd=ROOT,
            env={"PATH": f"{state.programs}:{tools.search_path()}", "HOME": "/run"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    state.launcher.write_text(f"{launcher.pid} {_start_time(launcher.pid)}")


def _free_port(port):
    try:
        with socket.create_server(("127.0.0.1", port)) as server:
            return server.getsockname()[1]
    except OSError as error:
        raise BedError(f"port {port} is not free: {error.strerror}") from error


def _load(cluster, built):
    drivers.install_simulated(cluster.state)
    containerd = ["test", "-S", "/run/containerd/containerd.sock"]
    _wait(cluster, cluster.state.node_pid.exists, "the node's namespaces")
    _wait(cluster, lambda: cluster.on_node(*containerd, check=False).returncode == 0, "containerd")
    drivers.show_on_node(cluster)
    for image in built:
        cluster.load_image(image)


def _takes_pods(cluster):
    # The default service account comes last, and no pod is admitted without it.
    if cluster.kubectl("get", f"node/{NODE_NAME}", "serviceaccount/default", check=False).returncode != 0:
        return False
    node = cluster.get("node", NODE_NAME)
    offered = node["status"].get("allocatable", {})
    return not node["spec"].get("taints") and all(offered.get(resource, "0") != "0" for resource in RESOURCES)


def _wait(cluster, condition, what):
    def checked():
        if _launcher_pid(cluster.state) is None:
            raise BedError(f"the node ended:\n{(cluster.state.logs / 'node.log').read_text()[-2000:]}")
        return condition()

    wait_for(checked, f"{what} (its logs are in {cluster.state.logs})", timeout_s=180, interval_s=0.5)


def _start_time(pid):
    """What tells a live process from a later one with the same PID."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == "Z" else fields[19]


def _launcher_pid(state):
    if not state.launcher.exists():
        return None
    pid, started = state.launcher.read_text().split()
    return int(pid) if _start_time(pid) == started else None


def _stop(state):
    if pid := _launcher_pid(state):
        os.kill(pid, signal.SIGKILL)
    if state.cgroups.exists():
        for group in state.cgroups.read_text().splitlines():
            cgroups.remove(Path(group))


def _remove(state):
    if not state.folder.exists():
        return
    if any(state.folder.iterdir()) and not (state.folder / _MARKER).exists():
        raise BedError(f"{state.folder} holds something other than a cluster: choose another CLUSTER_DIR")
    _stop(state)
    shutil.rmtree(state.folder)
