"""The cluster's one node: `python -m tests.bed.node launch FOLDER PORT`.

It has its own mount, PID, network, cgroup, IPC and UTS namespaces, and no route out. The one way in is a relay from
the machine's loopback to the API server. When this process ends, the kernel ends everything in the cluster.
"""

import ctypes
import os
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

from tests.bed import cgroups
from tests.bed.gpus import NVIDIA_DEVICES
from tests.bed.host import ROOT, run
from tests.bed.settings import API_PORT, NODE_IP, NODE_NAME
from tests.bed.state import State

_CLONE_NEWCGROUP = 0x02000000
_CLONE_NEWNET = 0x40000000
_SOCAT = ["socat", "-b131072"]
_RELAY_SOCKET = "/run/api.sock"

_DEVICES = {
    "null": (1, 3),
    "zero": (1, 5),
    "full": (1, 7),
    "random": (1, 8),
    "urandom": (1, 9),
    "kmsg": (1, 3),  # the kubelet insists on one, but need not read the machine's log
    "tty": (5, 0),
}
# The kubelet insists on these values, which are global to the machine: show it files instead.
_SYSCTLS = {
    "kernel/keys/root_maxbytes": 25000000,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}

# Run in the folder of settings.
_FIRST_DAEMONS = {
    "etcd": """etcd --data-dir /run/etcd --listen-peer-urls http://127.0.0.1:2380
        --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379""",
    "containerd": "containerd --config containerd.toml",
    "kube-apiserver": f"""kube-apiserver --etcd-servers http://127.0.0.1:2379
        --secure-port {API_PORT} --advertise-address {NODE_IP} --service-cluster-ip-range 10.96.0.0/24
        --allow-privileged --authorization-mode Node,RBAC --client-ca-file ca.crt
        --tls-cert-file server.crt --tls-private-key-file server.key
        --kubelet-client-certificate admin.crt --kubelet-client-key admin.key
        --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc
        --service-account-key-file service-accounts.key --service-account-signing-key-file service-accounts.key""",
    "relay": f"{' '.join(_SOCAT)} UNIX-LISTEN:{_RELAY_SOCKET},fork,backlog=128 TCP:127.0.0.1:{API_PORT},nodelay",
}
_API_CLIENTS = {
    "kube-controller-manager": """kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0
        --root-ca-file ca.crt --service-account-private-key-file service-accounts.key
        --flex-volume-plugin-dir /run/volume-plugins""",
    "kube-scheduler": "kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0",
    "kubelet": f"kubelet --config kubelet.yaml --kubeconfig node.conf --node-ip {NODE_IP}",
}


def launch(state, port):
    groups = [Path(line) for line in state.cgroups.read_text().splitlines()]
    for group in groups:
        cgroups.enter(group)
    _unshare(_CLONE_NEWCGROUP)
    if cgroups.is_v2():
        cgroups.hand_down_controllers(groups[0])
    unshare = ["unshare", "--mount", "--pid", "--ipc", "--uts", "--fork", "--kill-child"]
    os.execvp("unshare", [*unshare, "tini", "--", sys.executable, "-m", "tests.bed.node", "boot", state.folder, port])


def boot(state, port):
    machine_pid = os.readlink("/proc/self")
    _mount_private_folders(state)
    _make_devices()
    _mask_sysctls()
    # Started before the network is left behind; the two halves of the relay meet in the private /run.
    listener = f"TCP-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork,nodelay,backlog=128"
    subprocess.Popen([*_SOCAT, listener, f"UNIX-CONNECT:{_RELAY_SOCKET}"])
    _isolate_network()
    _mount_sysfs()
    run("mount", "--make-rshared", "/")
    state.node_pid.write_text(machine_pid)
    _run_daemons(state)


def _unshare(flags):
    if ctypes.CDLL(None, use_errno=True).unshare(flags) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a namespace")


def _mount_private_folders(state):
    run("mount", "-t", "proc", "proc", "/proc")
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
    run("mount", "--bind", state.logs, "/var/log")
    run("mount", "--bind", state.data, "/var/lib")


def _make_devices():
    """A privileged container gets every device of its node, so the machine's disks are left out."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/dev"], check=True)
    for name, numbers in (_DEVICES | NVIDIA_DEVICES).items():
        os.mknod(f"/dev/{name}", stat.S_IFCHR, os.makedev(*numbers))
        os.chmod(f"/dev/{name}", 0o666)
    os.mkdir("/dev/shm")
    os.mkdir("/dev/pts")
    run("mount", "-t", "devpts", "-o", "newinstance,ptmxmode=666", "devpts", "/dev/pts")
    os.symlink("pts/ptmx", "/dev/ptmx")
    os.symlink("/proc/self/fd", "/dev/fd")


def _mask_sysctls():
    for name, value in _SYSCTLS.items():
        mask = Path("/run/sysctl", name)
        mask.parent.mkdir(parents=True, exist_ok=True)
        mask.write_text(f"{value}\n")
        run("mount", "--bind", mask, f"/proc/sys/{name}")


def _isolate_network():
    _unshare(_CLONE_NEWNET)
    socket.sethostname(NODE_NAME)
    steps = ["link set lo up", "link add cni0 type bridge", f"address add {NODE_IP}/24 dev cni0", "link set cni0 up"]
    run("ip", "-batch", "-", input="\n".join(steps))


def _mount_sysfs():
    v2 = cgroups.is_v2()
    run("umount", "--recursive", cgroups.MOUNT)
    run("mount", "-t", "sysfs", "sysfs", "/sys")
    cgroups.mount_hierarchies(v2)


def _run_daemons(state):
    """Start each one, and again whenever it ends, as a node's service manager would."""
    wanted = {name: command.split() for name, command in _FIRST_DAEMONS.items()}
    running = {}

    def revive():
        for name, command in wanted.items():
            if name not in running or running[name].poll() is not None:
                with (state.logs / f"{name}.log").open("ab") as log:
                    running[name] = subprocess.Popen(command, cwd=state.settings, stdout=log, stderr=log)

    os.environ["PYTHONPATH"] = str(ROOT)
    os.environ["GOGC"] = "300"  # the tests run short of CPU, not of memory
    asking = ["kubectl", "--kubeconfig", state.settings / "admin.conf", "get", "--raw", "/readyz"]
    while run(*asking, check=False).returncode != 0:
        revive()
        time.sleep(0.5)
    wanted |= {name: command.split() for name, command in _API_CLIENTS.items()}
    wanted["device-plugin"] = [sys.executable, "-m", "tests.bed.device_plugin", state.folder]
    while True:
        revive()
        time.sleep(1)


if __name__ == "__main__":
    stage, folder, port = sys.argv[1:]
    {"launch": launch, "boot": boot}[stage](State(Path(folder)), port)
