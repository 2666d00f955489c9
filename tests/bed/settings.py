"""Writes a cluster's certificates and configuration files."""

import base64
import json
import resource

import yaml

from tests.bed.host import run
from tests.bed.images import PAUSE_IMAGE
from tests.bed.tools import has_capability

NODE_NAME = "node1"
NODE_IP = "10.88.0.1"
POD_SUBNET = "10.88.0.0/24"
API_PORT = 6443

_CAP_SYS_RESOURCE = 24
_SUBJECTS = {
    "server": "/CN=server",
    "admin": "/O=system:masters/CN=admin",
    "node": f"/O=system:nodes/CN=system:node:{NODE_NAME}",
}


def write_settings(state, port):
    folder = state.settings
    folder.mkdir(mode=0o700)
    (folder / "cni").mkdir()
    (folder / "static-pods").mkdir()
    _write_certificates(folder)
    state.kubeconfig.touch(mode=0o600)
    state.kubeconfig.write_text(_kubeconfig(folder, "admin", port))
    (folder / "admin.conf").write_text(_kubeconfig(folder, "admin", API_PORT))
    (folder / "node.conf").write_text(_kubeconfig(folder, "node", API_PORT))
    (folder / "cni/pods.conflist").write_text(_pod_network())
    (folder / "containerd.toml").write_text(_containerd(folder))
    (folder / "kubelet.yaml").write_text(_kubelet(folder))


def _write_certificates(folder):
    for name in ("ca", "service-accounts", *_SUBJECTS):
        run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", f"{name}.key", cwd=folder)

    def certify(name, subject, *options):
        files = ["-key", f"{name}.key", "-out", f"{name}.crt"]
        run("openssl", "req", "-x509", "-new", "-days", 365, "-subj", subject, *files, *options, cwd=folder)

    certify("ca", "/CN=ca", "-addext", "keyUsage=critical,keyCertSign")
    extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=IP:127.0.0.1,IP:{NODE_IP}"]
    for name, subject in _SUBJECTS.items():
        certify(name, subject, "-CA", "ca.crt", "-CAkey", "ca.key", *extensions)


def _kubeconfig(folder, user, port):
    def embedded(name):
        return base64.b64encode((folder / name).read_bytes()).decode()

    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": embedded("ca.crt")}
    credentials = {"client-certificate-data": embedded(f"{user}.crt"), "client-key-data": embedded(f"{user}.key")}
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test-bed", "cluster": cluster}],
            "users": [{"name": user, "user": credentials}],
            "contexts": [{"name": "test-bed", "context": {"cluster": "test-bed", "user": user}}],
            "current-context": "test-bed",
        }
    )


def _pod_network():
    addresses = {"type": "host-local", "ranges": [[{"subnet": POD_SUBNET}]]}
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipMasq": False, "ipam": addresses}
    return json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})


def _containerd(folder):
    # Without that capability no score can be lowered, and containers would fail to start.
    clamp_oom_scores = not has_capability(_CAP_SYS_RESOURCE)
    return f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = {json.dumps(clamp_oom_scores)}
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
cni.conf_dir = {json.dumps(str(folder / "cni"))}
"""


def _kubelet(folder):
    return yaml.safe_dump(
        {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": str(folder / "ca.crt")}},
            "tlsCertFile": str(folder / "server.crt"),
            "tlsPrivateKeyFile": str(folder / "server.key"),
            "staticPodPath": str(folder / "static-pods"),
            "fileCheckFrequency": "2s",
            "nodeStatusUpdateFrequency": "2s",
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": False,
            "failSwapOn": False,
            "resolvConf": "",
            # Leave the machine as it is: its sysctls, its limits and its /usr.
            "protectKernelDefaults": True,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0,
            "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            # A well-filled disk must cost neither pods nor images, which could not be pulled again.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi", "nodefs.available": "0%", "imagefs.available": "0%"},
        }
    )
